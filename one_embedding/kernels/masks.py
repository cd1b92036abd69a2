"""Dropout's masks, which are computed where they are used and never stored."""

from typing import Any, NamedTuple

_DRAWS = 2**53


class Mask(NamedTuple):
    """Keeps the value at flat position i if the top 53 bits of `mix(key + i * GOLDEN_RATIO)` reach `threshold`.

    That is SplitMix64 from a random start. It depends on no device, thread or earlier position.
    """

    key: Any  # an int or, in a recording, a GPU's array that will hold one
    threshold: int

    @classmethod
    def at_rate(cls, key: Any, rate: float) -> "Mask":
        return cls(key, int(float(rate) * _DRAWS))

    @property
    def scale(self) -> float:
        """The factor for kept values, which restores the mean."""
        return _DRAWS / (_DRAWS - self.threshold) if self.threshold < _DRAWS else 0.0


KEEP_ALL = Mask(0, 0)
