"""The items that a step's targets are told apart from."""

import numpy as np

from ...data.ragged import places_in


class Negatives:
    """A batch's own targets come by popularity. Uniform draws add the rare items, which would otherwise never lose."""

    def __init__(self, keys: np.ndarray, as_targets: np.ndarray, draws: int) -> None:
        """`keys` rise, and `as_targets` counts each one's occurrences as a target."""
        self._keys, self._draws = keys, draws
        with np.errstate(divide="ignore"):  # there may be only one
            self._log_not_target = np.log1p(-as_targets / as_targets.sum())
        self._log_not_drawn = draws * np.log1p(-1 / max(len(keys), 2))

    def candidates(self, targets: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return distinct keys, sorted as signed numbers, and the log of each one's chance to be among them."""
        keys = np.union1d(targets, self._keys[random.integers(len(self._keys), size=self._draws)])
        log_absent = len(targets) * self._log_not_target[places_in(self._keys, keys)] + self._log_not_drawn
        return keys, np.log(-np.expm1(log_absent)).astype(np.float32)
