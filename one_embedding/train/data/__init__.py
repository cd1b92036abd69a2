"""Reading click logs as batches, and writing synthetic ones."""
