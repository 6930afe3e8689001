"""The implementation. `compat.paths` says at which path programs find each name."""
