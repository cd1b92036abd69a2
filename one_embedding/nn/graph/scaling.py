"""The loss scale of a Graph."""

from collections.abc import Sequence

from ..._tensor import Tensor
from ...amp import GradScaler, StaticGradScaler
from ...core import devices, dtypes
from ...ops.clipping import gradients_of
from ...ops.creation import zeros
from ...ops.joining import stack
from ...transport.world import WORLD

_LARGEST = dtypes.finfo(dtypes.float32).max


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

    def unscale(self, parameters: Sequence[Tensor]) -> bool:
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
            finite = all(WORLD.exchange_counts("checking for overflow", finite))
        self.good_steps = (self.good_steps + 1) * finite
        if not finite:
            self.value = max(self.value / self._dynamic.growth_factor, 1.0)
        elif self.good_steps >= self._dynamic.growth_interval:
            self.value, self.good_steps = min(self.value * self._dynamic.growth_factor, _LARGEST), 0
        return finite
