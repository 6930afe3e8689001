"""Estimates of a policy's value from logs alone."""
