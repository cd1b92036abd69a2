"""`save` and `load`. Loading a checkpoint never runs code from it."""

from .checkpoints import load, save

__all__ = ["load", "save"]
