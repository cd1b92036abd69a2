"""Schedules made of other schedules."""

import bisect
import functools
from collections.abc import Sequence

from ...store.errors import OptionError
from ..optimizer import Optimizer
from .base import LRScheduler
from .schedules import ConstantLR


class _Composite(LRScheduler):
    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], last_step: int, verbose: bool) -> None:
        if not all(isinstance(one, LRScheduler) and one.optimizer is optimizer for one in schedulers):
            raise OptionError(f"{type(self).__name__} takes schedules of the step, all on one optimizer.")
        self.schedulers = list(schedulers)
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        return self._rate(0, base_lr, step)


class ChainedScheduler(_Composite):
    """Passes the rate through each schedule in turn."""

    def __init__(self, schedulers: Sequence[LRScheduler]) -> None:
        self._require(len(schedulers) > 0, "it needs a schedule")
        super().__init__(schedulers[0].optimizer, schedulers, -1, False)

    def _rate(self, group: int, base_lr: float, step: int) -> float:
        return functools.reduce(lambda rate, one: one._rate(group, rate, step), self.schedulers, base_lr)


class SequentialLR(_Composite):
    """Moves to the next schedule at each milestone. That counts from its milestone only under `interval_rescaling`."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        interval_rescaling: bool | Sequence[bool] = False,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones = list(milestones)
        self.interval_rescaling = (
            list(interval_rescaling)
            if isinstance(interval_rescaling, Sequence)
            else [interval_rescaling] * len(milestones)
        )
        fits = len(schedulers) - 1 == len(milestones) == len(self.interval_rescaling)
        self._require(
            fits and self.milestones == sorted(milestones), "rising milestones must lie between the schedules"
        )
        super().__init__(optimizer, schedulers, last_step, verbose)

    def _rate(self, group: int, base_lr: float, step: int) -> float:
        stage = bisect.bisect_right(self.milestones, step)
        start = self.milestones[stage - 1] if stage and self.interval_rescaling[stage - 1] else 0
        return self.schedulers[stage]._rate(group, base_lr, step - start)


class WarmupLR(_Composite):
    """Starts at `warmup_factor` times the rate, and joins a schedule after `warmup_iters` steps.

    `warmup_method` is "linear" or "constant". With `warmup_prefix`, the schedule counts from the end of the warm-up.
    """

    def __init__(
        self,
        scheduler_or_optimizer: LRScheduler | Optimizer,
        warmup_factor: float = 1 / 3,
        warmup_iters: int = 5,
        warmup_method: str = "linear",
        warmup_prefix: bool = False,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self.warmup_factor, self.warmup_iters = warmup_factor, warmup_iters
        self.warmup_method, self.warmup_prefix = warmup_method, warmup_prefix
        self._require(warmup_method in ("linear", "constant"), "warmup_method must be 'linear' or 'constant'")
        given = scheduler_or_optimizer
        later = given if isinstance(given, LRScheduler) else ConstantLR(given, 1.0)
        super().__init__(later.optimizer, [later], last_step, verbose)

    def _rate(self, group: int, base_lr: float, step: int) -> float:
        later = self.schedulers[0]._rate(
            group, base_lr, max(step, self.warmup_iters) - self.warmup_iters * self.warmup_prefix
        )
        if step >= self.warmup_iters:
            return later
        first = base_lr * self.warmup_factor
        return first + (later - first) * step / self.warmup_iters if self.warmup_method == "linear" else first


class WarmUpLR(WarmupLR):
    """OneFlow's other spelling of `WarmupLR`."""
