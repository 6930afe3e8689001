"""One file for each algorithm, written on the public parts alone."""
