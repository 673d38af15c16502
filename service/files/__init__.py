"""History files, read as they were exported."""
