"""Estimates of a policy's value from an offline dataset alone."""
