"""Adapters that give each library's environments one interface, and small example tasks."""
