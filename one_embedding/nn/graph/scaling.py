"""Loss scaling: the scalers that a program chooses from, and the scale that a Graph keeps under one."""

import math
from collections.abc import Sequence

from ..._tensor import Tensor
from ...core import devices, dtypes
from ...ops.clipping import gradients_of
from ...ops.creation import zeros
from ...ops.joining import stack
from ...store.errors import OptionError
from ...transport.group import Group

_LARGEST = dtypes.finfo(dtypes.float32).max


def _checked_scale(value: float) -> float:
    if not 0 < value < math.inf:
        raise OptionError(f"A loss scale must be a positive number, but got {value}.")
    return float(value)


class StaticGradScaler:
    """One fixed scale. No step is ever skipped."""

    def __init__(self, scale_factor: float) -> None:
        self.scale_factor = _checked_scale(scale_factor)


class GradScaler:
    """A scale that adapts. An overflow skips the step and lowers it, and a run of good steps raises it."""

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
    ) -> None:
        if growth_factor <= 1 or growth_interval < 1 or not math.isclose(backoff_factor * growth_factor, 1):
            raise OptionError(
                "GradScaler needs a growth_factor above 1, its inverse as backoff_factor and a positive "
                f"growth_interval, but got {growth_factor}, {backoff_factor} and {growth_interval}."
            )
        self.init_scale, self.growth_interval = _checked_scale(init_scale), growth_interval
        self.growth_factor, self.backoff_factor = growth_factor, backoff_factor


class LossScale:
    def __init__(self, scaler: GradScaler | StaticGradScaler | None) -> None:
        self._dynamic = scaler if isinstance(scaler, GradScaler) else None
        self.value = (
            1.0 if scaler is None else scaler.init_scale if isinstance(scaler, GradScaler) else scaler.scale_factor
        )
        self.good_steps = 0
        self._seed: Tensor | None = None

    def seed(self, device: devices.device, micro_batches: int) -> Tensor | None:
        """Return what multiplies the loss's gradient, always in the same memory, which a replay reads."""
        if self._seed is None and self.value == micro_batches == 1 and self._dynamic is None:
            return None
        if self._seed is None or self._seed.device != device:
            self._seed = zeros((), device=device)
        return self._seed.fill_(self.value / micro_batches)

    def unscale(self, parameters: Sequence[Tensor], group: Group) -> bool:
        """Divide the gradients by the scale, adapt it, and say whether to take the step."""
        if self.value == 1 and self._dynamic is None:
            return True
        gradients = gradients_of(parameters)
        for gradient in gradients:
            gradient.div_(self.value)
        if self._dynamic is None:
            return True
        finite = not gradients or bool(stack([g.isfinite().all().to(gradients[0].device) for g in gradients]).all())
        if any(parameter._rows is not None for parameter in parameters):  # each rank has seen its own rows only
            finite = all(group.exchange_counts("checking for overflow", finite))
        self.good_steps = self.good_steps + 1 if finite else 0
        if not finite:
            self.value = max(self.value / self._dynamic.growth_factor, 1.0)
        elif self.good_steps >= self._dynamic.growth_interval:
            self.value, self.good_steps = min(self.value * self._dynamic.growth_factor, _LARGEST), 0
        return finite
