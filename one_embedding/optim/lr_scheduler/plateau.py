"""Rates that follow a metric."""

import math
from collections.abc import Sequence
from typing import Any

from ...ops.common import one_of
from ..optimizer import Optimizer
from .base import Scheduler


class ReduceLROnPlateau(Scheduler):
    """Multiplies the rate by `factor` once a metric has failed to improve for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.mode, self.factor, self.patience = one_of("mode", mode, "min", "max"), factor, patience
        self.threshold, self.threshold_mode = threshold, one_of("threshold_mode", threshold_mode, "rel", "abs")
        self._require(0 <= factor < 1, "factor must be at least 0, and below 1")
        self._attach(optimizer, verbose)
        self.min_lrs = list(min_lr) if isinstance(min_lr, Sequence) else [min_lr] * len(optimizer.param_groups)
        self._require(len(self.min_lrs) == len(optimizer.param_groups), "each group needs one min_lr")
        self.cooldown, self.eps, self.best = cooldown, eps, math.inf if mode == "min" else -math.inf
        self.last_step = self.cooldown_counter = self.num_bad_steps = 0

    @property
    def in_cooldown(self) -> bool:
        """Whether the rate fell too recently for bad steps to count."""
        return self.cooldown_counter > 0

    def is_better(self, a: float, best: float) -> bool:
        """Say whether `a` improves on `best` by more than the threshold."""
        change = self.threshold if self.mode == "max" else -self.threshold
        bar = best * (1 + change) if self.threshold_mode == "rel" else best + change
        return a > bar if self.mode == "max" else a < bar

    def step(self, metrics: Any) -> None:
        """Take the latest value of the metric."""
        self.last_step += 1
        self.best, self.num_bad_steps = (
            (float(metrics), 0) if self.is_better(float(metrics), self.best) else (self.best, self.num_bad_steps + 1)
        )
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_steps = self.cooldown_counter - 1, 0
        self._last_lr = [group["lr"] for group in self.optimizer.param_groups]
        if self.num_bad_steps > self.patience:
            self.cooldown_counter, self.num_bad_steps = self.cooldown, 0
            lowered = [
                (old, max(old * self.factor, least)) for old, least in zip(self._last_lr, self.min_lrs, strict=True)
            ]
            self._set_rates([new if old - new > self.eps else old for old, new in lowered])
