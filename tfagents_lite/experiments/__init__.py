"""Many runs at once: seeds, comparisons, plots and hyperparameter search."""
