"""Playing episodes without learning: scores, videos and recorded datasets."""
