"""Hints for NCCL."""

__all__ = ["enable_all_to_all", "set_fusion_max_ops_num", "set_fusion_threshold_mbytes"]


def enable_all_to_all(val: bool) -> None:
    """Only a hint, which changes nothing."""


def set_fusion_max_ops_num(val: int) -> None:
    """Only a hint, which changes nothing."""


def set_fusion_threshold_mbytes(val: int) -> None:
    """Only a hint, which changes nothing."""
