"""One paper a file, written on the public parts alone. Each config imports no TensorFlow."""
