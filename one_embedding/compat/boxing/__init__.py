"""Hints about how tensors move between ranks."""

from . import nccl

__all__ = ["nccl"]
