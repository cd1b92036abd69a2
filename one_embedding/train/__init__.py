"""The trainer: from click logs to a saved model and its scores."""
