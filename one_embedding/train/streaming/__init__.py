"""Training in one pass over data that has no known end."""
