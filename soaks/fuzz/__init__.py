"""Feed damaged and forged files to the parsers that we wrote."""
