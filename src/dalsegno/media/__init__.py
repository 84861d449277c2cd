"""Users' files in and out: one reader for each format."""
