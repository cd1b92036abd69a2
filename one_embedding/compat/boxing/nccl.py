"""Hints for NCCL."""

__all__ = ["enable_all_to_all"]


def enable_all_to_all(val: bool) -> None:
    """Only a hint, which changes nothing."""
