"""Linear layers, and those that only pass values on."""

import itertools
from collections.abc import Sequence
from typing import Any

from ..._tensor import Tensor
from ...core.devices import DeviceLike
from ...ops.creation import DType, empty
from ...ops.layers.dropouts import check_dropout_rate
from ...ops.layers.linear import fused_linear
from .. import functional
from ..module import Module
from ..parameter import Parameter
from .layer import reset_uniformly

__all__ = ["Flatten", "FusedMLP", "Identity", "Linear"]  # fmt: skip


class Linear(Module):
    """Computes `input @ weight.T + bias` over the last dimension."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter(empty(out_features, in_features, device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(empty(out_features, device=device, dtype=dtype)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniformly(self.weight, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class FusedMLP(Module):
    """Linear layers, each followed by a ReLU and dropout. The last has its ReLU too, unless `skip_final_activation`.

    Layer i has the parameters `weight_i` and `bias_i`.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: Sequence[int],
        out_features: int,
        hidden_dropout_rate: Sequence[float] | None = None,
        out_dropout_rate: float = 0.0,
        skip_final_activation: bool = False,
    ) -> None:
        super().__init__()
        self.in_features, self.hidden_features, self.out_features = in_features, list(hidden_features), out_features
        self.skip_final_activation = skip_final_activation
        rates = [0.0] * len(self.hidden_features) if hidden_dropout_rate is None else hidden_dropout_rate
        if len(rates) != len(self.hidden_features):
            raise ValueError(f"FusedMLP: got {len(rates)} dropout rates for {len(self.hidden_features)} hidden layers.")
        self._dropout_rates = [check_dropout_rate(rate) for rate in (*rates, out_dropout_rate)]
        for layer, (inputs, outputs) in enumerate(
            itertools.pairwise([in_features, *self.hidden_features, out_features])
        ):
            self.register_parameter(f"weight_{layer}", Parameter(empty(outputs, inputs)))
            self.register_parameter(f"bias_{layer}", Parameter(empty(outputs)))
        self.reset_parameters()

    def weight(self, i: int) -> Parameter:
        return getattr(self, f"weight_{i}")

    def bias(self, i: int) -> Parameter:
        return getattr(self, f"bias_{i}")

    def reset_parameters(self) -> None:
        for layer in range(len(self._dropout_rates)):
            reset_uniformly(self.weight(layer), self.bias(layer))

    def forward(self, x: Tensor) -> Tensor:
        for layer, rate in enumerate(self._dropout_rates):
            relu = layer < len(self.hidden_features) or not self.skip_final_activation
            x = fused_linear(x, self.weight(layer), self.bias(layer), relu, rate if self.training else 0.0)
        return x

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, hidden_features={self.hidden_features}, "
            f"out_features={self.out_features}, skip_final_activation={self.skip_final_activation}"
        )


class Identity(Module):
    """Returns its input. It accepts and ignores any constructor arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merges a run of dimensions into one: by default, all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)
