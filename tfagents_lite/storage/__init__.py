"""Files: atomic, checked on reading, and without pickle. See docs/reference/formats.md."""
