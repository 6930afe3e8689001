"""The plumbing that runs a `Runner` in another process, on this machine or on Ray."""
