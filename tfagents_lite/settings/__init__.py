"""Configs and their defaults. Nothing here imports TensorFlow, so `--help` is quick."""
