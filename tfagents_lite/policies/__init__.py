"""Acting. Only `convert`, `graph` and `export` import TensorFlow."""
