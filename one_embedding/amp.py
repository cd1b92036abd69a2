"""Loss scaling for `nn.Graph.set_grad_scaler`, which keeps small gradients from vanishing in float16."""

import math

from .store.errors import OptionError

__all__ = ["GradScaler", "StaticGradScaler"]


def _scale(value: float) -> float:
    if not 0 < value < math.inf:
        raise OptionError(f"A loss scale must be a positive number, but got {value}.")
    return float(value)


class StaticGradScaler:
    """One fixed scale. No step is ever skipped."""

    def __init__(self, scale_factor: float) -> None:
        self.scale_factor = _scale(scale_factor)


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
        self.init_scale, self.growth_interval = _scale(init_scale), growth_interval
        self.growth_factor, self.backoff_factor = growth_factor, backoff_factor
