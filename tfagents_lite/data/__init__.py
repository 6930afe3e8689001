"""Batches of steps, their padding, and offline datasets."""
