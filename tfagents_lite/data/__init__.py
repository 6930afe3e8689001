"""Steps at rest: batches, replay and padding."""
