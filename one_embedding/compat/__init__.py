"""Running programs that were written for OneFlow."""

from .alias import install

__all__ = ["install"]
