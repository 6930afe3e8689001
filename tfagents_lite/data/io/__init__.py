"""Batches from and to tables, Minari datasets and files."""
