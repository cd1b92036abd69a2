"""Which user had which item, and when: the data of retrieval."""
