"""Files: atomic, checked on reading, and without pickle. See docs/format.md."""
