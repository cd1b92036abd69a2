"""`one-embedding serve`: a model over HTTP."""
