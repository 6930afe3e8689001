"""The replay buffer, and how updates sample from it."""
