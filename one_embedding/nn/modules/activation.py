"""Activation layers. Each holds the settings of one function of `nn.functional`."""

from ..._tensor import Tensor
from ...core.devices import DeviceLike
from ...core.generator import Generator
from ...ops.creation import DType, full
from ...ops.inplace import maybe_inplace
from ...ops.layers.dropouts import check_dropout_rate, drop_channels
from .. import functional
from ..module import Module
from ..parameter import Parameter
from .layer import Layer

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "Hardshrink", "Hardsigmoid",
    "Hardswish", "Hardtanh", "LeakyReLU", "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "QuickGELU", "ReLU", "ReLU6",
    "SiLU", "Sigmoid", "Softmax", "Softplus", "Softshrink", "Softsign", "Tanh", "Threshold",
]  # fmt: skip


class ReLU(Layer):
    """Replaces negative values with zero."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x, self.inplace)


class ReLU6(Layer):
    """Limits values to the range from 0 to 6."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu6(x, self.inplace)


class LeakyReLU(Layer):
    """Scales negative values by a fixed slope."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.leaky_relu(x, self.negative_slope, self.inplace)


class PReLU(Layer):
    """Scales negative values by a learnt slope: one in all, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: DeviceLike | None = None, dtype: DType = None
    ) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.weight = Parameter(full((num_parameters,), float(init), dtype, device))

    def forward(self, x: Tensor) -> Tensor:
        return functional.prelu(x, self.weight)


class ELU(Layer):
    """Replaces negative values with `alpha * (exp(x) - 1)`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.elu(x, self.alpha, self.inplace)


class CELU(Layer):
    """Replaces negative values with `alpha * (exp(x / alpha) - 1)`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.celu(x, self.alpha, self.inplace)


class SELU(Layer):
    """`ELU`, scaled so that it keeps a mean of 0 and a variance of 1."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.selu(x, self.inplace)


class GELU(Layer):
    """Weights each value by the normal probability below it."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return functional.gelu(x, self.approximate)


class SiLU(Layer):
    """Computes `x * sigmoid(x)`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(x, self.inplace)


class Mish(Layer):
    """Computes `x * tanh(softplus(x))`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.mish(x, self.inplace)


class GLU(Layer):
    """Gates the first half of a dimension by the sigmoid of the second."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return functional.glu(x, self.dim)


class Sigmoid(Layer):
    """Computes the logistic function."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.sigmoid(x)


class LogSigmoid(Layer):
    """Computes `log(sigmoid(x))`."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.logsigmoid(x)


class Hardsigmoid(Layer):
    """Computes `relu6(x + 3) / 6`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.hardsigmoid(x, self.inplace)


class Hardswish(Layer):
    """Computes `x * hardsigmoid(x)`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.hardswish(x, self.inplace)


class Tanh(Layer):
    """Computes the hyperbolic tangent."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.tanh(x)


class Hardtanh(Layer):
    """Limits values to a range. `min_value` and `max_value` are older names of its ends."""

    def __init__(
        self,
        min_val: float = -1,
        max_val: float = 1,
        inplace: bool = False,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        super().__init__()
        self.min_val = min_val if min_value is None else min_value
        self.max_val = max_val if max_value is None else max_value
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.hardtanh(x, self.min_val, self.max_val, self.inplace)


class Hardshrink(Layer):
    """Zeroes the values within `lambd` of zero."""

    def __init__(self, lambd: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.lambd, self.inplace = lambd, inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.hardshrink(x, self.lambd, self.inplace)


class Softshrink(Layer):
    """Moves values toward zero by `lambd`, and no further than zero."""

    def __init__(self, lambd: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        self.lambd, self.inplace = lambd, inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.softshrink(x, self.lambd, self.inplace)


class Softsign(Layer):
    """Computes `x / (1 + |x|)`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.softsign(x, self.inplace)


class Softplus(Layer):
    """Computes `log(1 + exp(beta * x)) / beta`."""

    def __init__(self, beta: float = 1, threshold: float = 20) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, x: Tensor) -> Tensor:
        return functional.softplus(x, self.beta, self.threshold)


class Threshold(Layer):
    """Replaces the values that are not above the threshold."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__()
        self.threshold, self.value, self.inplace = threshold, value, inplace

    def forward(self, x: Tensor) -> Tensor:
        return functional.threshold(x, self.threshold, self.value, self.inplace)


class Softmax(Layer):
    """Turns scores into probabilities along a dimension."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return functional.softmax(x, self.dim)


class LogSoftmax(Layer):
    """Computes the logarithm of `Softmax`."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return functional.log_softmax(x, self.dim)


class Dropout(Module):
    """In training, zeroes each value with probability `p` and scales the rest up to match."""

    def __init__(self, p: float = 0.5, inplace: bool = False, generator: Generator | None = None) -> None:
        super().__init__()
        self.p, self.inplace, self.generator = check_dropout_rate(p), inplace, generator

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        return functional.dropout(x, self.p, self.training, self.inplace, self.generator, addend=addend)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class QuickGELU(Layer):
    """Computes `x * sigmoid(1.702 * x)`."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.quick_gelu(x)


class _ChannelDropout(Dropout):
    _rank: int

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        drop = maybe_inplace(drop_channels, self.inplace and self.training and self.p > 0)
        result = drop(x, self._rank, self.p, self.training, self.generator)
        return result if addend is None else result + addend


class Dropout1d(_ChannelDropout):
    """`Dropout` of whole channels of signals."""

    _rank = 1


class Dropout2d(_ChannelDropout):
    """`Dropout` of whole channels of images."""

    _rank = 2


class Dropout3d(_ChannelDropout):
    """`Dropout` of whole channels of volumes."""

    _rank = 3
