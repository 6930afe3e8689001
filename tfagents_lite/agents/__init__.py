"""All that surrounds an algorithm. `configs` imports no TensorFlow, so `--help` is instant."""
