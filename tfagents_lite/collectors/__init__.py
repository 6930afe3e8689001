"""Gathering steps in this process, in worker processes or on Ray. No TensorFlow."""
