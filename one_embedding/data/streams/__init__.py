"""Data with no known end: standard input, and folders that are followed."""
