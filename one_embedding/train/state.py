"""How far a run has come: all that a checkpoint holds besides weights."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from ..data.epochs import Cursor
from .figures import summary

_STORED_NAMES = {"cursor": "place", "label_sums": "clicks"}


@dataclass
class TrainState:
    cursor: Cursor = field(default_factory=Cursor)  # of the next batch
    step: int = 0
    epochs_done: float = 0.0
    validation_due: bool = False
    has_stopped: bool = False
    loss: float = 0.0  # summed over this epoch's `rows`
    rows: int = 0
    label_sums: list[float] = field(default_factory=list)  # over the first epoch
    best_step: int = 0
    best_epochs: float = 0.0
    best_scores: dict[str, Any] | None = None  # by label
    best_rate_share: float = 1.0
    last_gain: tuple[float, float] | None = None  # when the watched figure last gained enough to count, and its value
    rate_cuts: list[float] = field(default_factory=list)  # the epochs at which a plateau lowered the rate
    refit_from: float | None = None  # the epochs that were done when the pass over the validation rows began
    importance: dict[str, Any] | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # from before the first step
    ids_per_row: float = 1  # in the first rows. It sizes the windows, so it must not change during a run

    @property
    def mean_loss(self) -> float:
        return self.loss / max(self.rows, 1)

    def stored(self) -> dict[str, Any]:
        return {_STORED_NAMES.get(name, name): value for name, value in asdict(self).items()}

    def restore(self, stored: dict[str, Any]) -> None:
        names = {stored_name: name for name, stored_name in _STORED_NAMES.items()}
        restored = TrainState(**{names.get(name, name): value for name, value in stored.items()})
        vars(self).update(vars(restored), cursor=Cursor(*restored.cursor))

    def record(self, kind: str, by_label: dict[str, Any]) -> dict[str, Any]:
        """Add a point to the curves, of the kind "train" or "valid", and return it."""
        place = {"kind": kind, "step": self.step, "epoch": round(self.epochs_done, 4)}
        self.history.append({**place, **summary(by_label)})
        return self.history[-1]

    @contextlib.contextmanager
    def timed(self, part: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[part] = self.seconds.get(part, 0.0) + time.perf_counter() - began
