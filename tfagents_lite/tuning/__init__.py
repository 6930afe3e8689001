"""Searches for an agent's settings, with Optuna."""
