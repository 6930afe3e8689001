"""Gathering steps in this process, in worker processes or on Ray.

Only the modules that play a `TensorFlowEnv` import TensorFlow.
"""
