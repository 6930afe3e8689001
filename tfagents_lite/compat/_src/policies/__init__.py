"""Policies on tensors and on arrays, and their export."""
