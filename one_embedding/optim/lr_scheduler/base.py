"""What schedulers share."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from ...store.errors import OptionError
from ..optimizer import Optimizer


class Scheduler:
    """Sets the rates of an optimizer's groups."""

    optimizer: Optimizer
    verbose: bool
    last_step: int

    def _attach(self, optimizer: Optimizer, verbose: bool) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__} takes an optimizer, but got {type(optimizer).__name__}.")
        self.optimizer, self.verbose = optimizer, verbose
        self._last_lr = [group["lr"] for group in optimizer.param_groups]

    def _require(self, holds: bool, rule: str) -> None:
        if not holds:
            raise OptionError(f"{type(self).__name__}: {rule}, but got {vars(self)}.")

    def _set_rates(self, rates: Sequence[float]) -> None:
        self._last_lr = list(rates)
        for number, (group, rate) in enumerate(zip(self.optimizer.param_groups, rates, strict=False)):
            group["lr"] = rate
            if self.verbose:
                print(f"Step {self.last_step}: the learning rate of group {number} is {rate:.5g}.")

    def get_last_lr(self) -> list[float]:
        """Return each group's current rate."""
        return self._last_lr

    def state_dict(self) -> dict[str, Any]:
        """Return the settings and the position, without the optimizer and any functions."""
        state = {name: value for name, value in vars(self).items() if name not in ("optimizer", "lr_lambdas")}
        inner = {"schedulers": [one.state_dict() for one in state["schedulers"]]} if "schedulers" in state else {}
        return copy.deepcopy(state | inner)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from the state of a scheduler of this kind, and set its rates."""
        state, inner = copy.deepcopy(dict(state_dict)), vars(self).get("schedulers", [])
        if state.keys() != self.state_dict().keys() or len(state.get("schedulers", [])) != len(inner):
            raise ValueError(f"This is not the state of such a {type(self).__name__}: it has {', '.join(state)}.")
        for scheduler, own in zip(inner, state.pop("schedulers", []), strict=True):
            scheduler.load_state_dict(own)
        vars(self).update(state)
        self._set_rates(self._last_lr)


class LRScheduler(Scheduler):
    """The base of schedules. A rate depends only on its group's first rate and the step: define `get_lr`."""

    def __init__(self, optimizer: Optimizer, last_step: int = -1, verbose: bool = False) -> None:
        self._attach(optimizer, verbose)
        self.last_step = last_step
        self.step()

    @property
    def base_lrs(self) -> list[float]:
        """Each group's first rate."""
        return [group.setdefault("initial_lr", group["lr"]) for group in self.optimizer.param_groups]

    def get_lr(self, base_lr: float, step: int) -> float:
        """Return the rate at a step, counted from 0."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr().")

    def _rate(self, group: int, base_lr: float, step: int) -> float:
        return self.get_lr(base_lr, step)

    def step(self) -> None:
        """Move to the next step's rates."""
        self.last_step += 1
        self._set_rates([self._rate(group, base, self.last_step) for group, base in enumerate(self.base_lrs)])
