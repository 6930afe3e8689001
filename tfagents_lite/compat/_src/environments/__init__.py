"""Environments and their wrappers. Only `tf_environments` needs TensorFlow."""
