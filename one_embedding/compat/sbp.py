"""The ways in which a global tensor is spread over ranks."""

from ..core.placements import broadcast, partial_sum, sbp, split

__all__ = ["broadcast", "partial_sum", "sbp", "split"]
