"""Finding the items that a user will want next: planning and training such a model, and searching with it."""
