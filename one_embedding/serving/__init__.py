"""A saved model, ready to answer."""
