"""Reads and writes offline datasets: pandas tables, Minari datasets and saved batches."""
