"""Heads turn features into Q-values, values and action distributions."""
