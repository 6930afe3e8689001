"""Starting a new agent from the weights of a trained one."""
