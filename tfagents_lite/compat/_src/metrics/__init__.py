"""Metrics, which observe trajectories."""
