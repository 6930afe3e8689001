"""Acting. Workers import `actors`, `noise` and `policy`, so those must not import TensorFlow."""
