"""`Agent`, which joins an algorithm to a learner, and how it is saved."""
