"""Rates as formulas of the step."""

import math
from collections.abc import Callable, Sequence

from ..optimizer import Optimizer
from .base import LRScheduler


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class ConstantLR(LRScheduler):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self.factor, self.total_iters = factor, total_iters
        self._require(0 <= factor <= 1, "factor must be between 0 and 1")
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        return base_lr * self.factor if step < self.total_iters else base_lr


class LinearLR(LRScheduler):
    """Scales the rate by a factor that moves evenly from `start_factor` to `end_factor`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        self._require(0 <= start_factor <= 1 and 0 <= end_factor <= 1, "the factors must be between 0 and 1")
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        progress = step / self.total_iters if step < self.total_iters else 1
        return base_lr * (self.start_factor + (self.end_factor - self.start_factor) * progress)


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_step: int = -1, verbose: bool = False
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        self._require(step_size > 0 and gamma > 0, "step_size and gamma must be positive")
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        return base_lr * self.gamma ** (step // self.step_size)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        self._require(gamma > 0, "gamma must be positive")
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        return base_lr * self.gamma ** sum(step >= milestone for milestone in self.milestones)


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_step: int = -1, verbose: bool = False) -> None:
        self.gamma = gamma
        self._require(gamma > 0, "gamma must be positive")
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        return base_lr * self.gamma**step


class PolynomialLR(LRScheduler):
    """Falls to `end_learning_rate` over `decay_batch` steps. With `cycle`, that span grows whenever it is passed."""

    def __init__(
        self,
        optimizer: Optimizer,
        decay_batch: int,
        end_learning_rate: float = 1e-4,
        power: float = 1.0,
        cycle: bool = False,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_batch, self.end_learning_rate, self.power = decay_batch, end_learning_rate, power
        self.cycle = cycle
        self._require(decay_batch > 0, "decay_batch must be positive")
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        step = max(step, 1) if self.cycle else min(step, self.decay_batch)  # OneFlow's cycles have no step 0
        span = self.decay_batch * (math.ceil(step / self.decay_batch) if self.cycle else 1)
        return (base_lr - self.end_learning_rate) * (1 - step / span) ** self.power + self.end_learning_rate


class CosineAnnealingLR(LRScheduler):
    """Follows a cosine down to `eta_min` at step `T_max`, and up again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_step: int = -1, verbose: bool = False
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        self._require(T_max > 0, "T_max must be positive")
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        return _cosine(base_lr, self.eta_min, step / self.T_max)


class CosineDecayLR(LRScheduler):
    """Follows a cosine down to `alpha` times the first rate at `decay_steps`, and stays there."""

    def __init__(
        self, optimizer: Optimizer, decay_steps: int, alpha: float = 0.0, last_step: int = -1, verbose: bool = False
    ) -> None:
        self.decay_steps, self.alpha = decay_steps, alpha
        self._require(decay_steps > 0, "decay_steps must be positive")
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        return _cosine(base_lr, base_lr * self.alpha, min(step / self.decay_steps, 1))


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follows cosines down to `eta_min`, each `T_mult` times as long and `decay_rate` times as high as the last.

    After `restart_limit` of them, unless that is 0, it stays at `eta_min`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        decay_rate: float = 1.0,
        restart_limit: int = 0,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.decay_rate, self.restart_limit = decay_rate, restart_limit
        self._require(T_0 > 0 and T_mult >= 1, "T_0 and T_mult must be at least 1")
        super().__init__(optimizer, last_step, verbose)

    def get_lr(self, base_lr: float, step: int) -> float:
        (restarts, step), span = divmod(step, self.T_0) if self.T_mult == 1 else (0, step), self.T_0
        while step >= span:
            restarts, step, span = restarts + 1, step - span, span * self.T_mult
        if 0 < self.restart_limit <= restarts:
            return self.eta_min
        return _cosine(base_lr * self.decay_rate**restarts, self.eta_min, step / span)


class LambdaLR(LRScheduler):
    """Scales the rate by a function of the step: one for all groups, or one for each."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self._attach(optimizer, verbose)
        self.lr_lambdas = list(lr_lambda) if isinstance(lr_lambda, Sequence) else [lr_lambda] * len(self.base_lrs)
        self._require(len(self.lr_lambdas) == len(self.base_lrs), "each group needs one function")
        super().__init__(optimizer, last_step, verbose)

    def _rate(self, group: int, base_lr: float, step: int) -> float:
        return base_lr * self.lr_lambdas[group](step)
