"""Operators on global tensors."""
