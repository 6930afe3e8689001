"""The algorithms. `configs` imports no TensorFlow, so that `--help` is instant."""
