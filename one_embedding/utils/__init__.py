"""Utilities."""

from . import data, global_view, tensor

__all__ = ["data", "global_view", "tensor"]
