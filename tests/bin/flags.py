"""Flags for a run that is as cheap as one can be: it never updates."""

SHOP = "--env=tests.training.shop:Shop"
IDLE = ["--agent=dqn", "--steps=6", "--hidden=", "--warmup_steps=1e6", "--collect_steps=6"]
