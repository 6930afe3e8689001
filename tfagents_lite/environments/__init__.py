"""Environments of every kind as streams of steps, and small example tasks."""
