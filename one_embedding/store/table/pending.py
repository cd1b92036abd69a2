"""The gradients that wait for a table's next step."""

from dataclasses import dataclass

from ...kernels.arrays import Array
from ..protocols import Located
from .batch import Gradient, KeyBatch


@dataclass(frozen=True)
class Lookup:
    """What a lookup found, kept so that the step need not probe its keys again."""

    batch: KeyBatch
    located: Located
    version: int  # of the local table; `located` is void once that has risen
    by_key: bool = False  # the result, and so its gradient, has a row for each key and not for each id


class PendingGradients:
    """Gradients for the rows of one process, in the order in which they arrived, which is how they are added up."""

    def __init__(self) -> None:
        self._gradients: list[Gradient] = []
        self._only_lookup: Lookup | None = None  # the one behind the gradient, while there is only one
        self.uncounted: list[KeyBatch] = []  # the batches that admission has yet to count

    def __bool__(self) -> bool:
        return bool(self._gradients)

    def add(self, gradient: Gradient, lookup: Lookup | None) -> None:
        """`lookup` is the one that found the rows of the gradient's keys, if that is known."""
        self._only_lookup = None if self._gradients else lookup
        self._gradients.append(gradient)

    def total(self) -> Gradient:
        return Gradient.total(self._gradients)

    def located_at(self, version: int) -> Located | None:
        """Return where the rows of `total` are, if a lookup found that at this version of the table."""
        lookup = self._only_lookup
        return lookup.located if lookup is not None and lookup.version == version else None

    def copy_values(self) -> None:
        """Sum each gradient into memory of its own, so that the array that it came in may be overwritten."""
        self._gradients = [gradient.summed() for gradient in self._gradients]

    def summed(self) -> Array | None:
        """Merge all into one row for each key, and return those rows. Changing them in place changes the step."""
        if not self._gradients:
            return None
        self._gradients = [self.total().summed().with_zero_padding()]
        return self._gradients[0].values

    def clear(self) -> None:
        self._gradients, self._only_lookup, self.uncounted = [], None, []
