"""Activation layers and dropout."""

from ..._tensor import Tensor
from ...core.devices import DeviceLike
from ...core.generator import Generator
from ...ops import activation, unary
from ...ops.creation import DType, full
from ...ops.inplace import maybe_inplace
from ..module import Module
from ..parameter import Parameter


class ReLU(Module):
    """Replaces negative values with zero."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return activation.relu(x, self.inplace)


class LeakyReLU(Module):
    """Scales negative values by a fixed slope."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__()
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, x: Tensor) -> Tensor:
        return activation.leaky_relu(x, self.negative_slope, self.inplace)


class PReLU(Module):
    """Scales negative values by a learnt slope: one in all, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: DeviceLike | None = None, dtype: DType = None
    ) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.weight = Parameter(full((num_parameters,), float(init), dtype, device))

    def forward(self, x: Tensor) -> Tensor:
        return activation.prelu(x, self.weight)


class ELU(Module):
    """Replaces negative values with `alpha * (exp(x) - 1)`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.alpha, self.inplace = alpha, inplace

    def forward(self, x: Tensor) -> Tensor:
        return maybe_inplace(activation.elu, self.inplace)(x, self.alpha)


class GELU(Module):
    """Weights each value by the normal probability below it."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return activation.gelu(x, self.approximate)


class SiLU(Module):
    """Computes `x * sigmoid(x)`."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return maybe_inplace(activation.silu, self.inplace)(x)


class Sigmoid(Module):
    """Computes the logistic function."""

    def forward(self, x: Tensor) -> Tensor:
        return unary.sigmoid(x)


class LogSigmoid(Module):
    """Computes `log(sigmoid(x))`."""

    def forward(self, x: Tensor) -> Tensor:
        return activation.logsigmoid(x)


class Tanh(Module):
    """Computes the hyperbolic tangent."""

    def forward(self, x: Tensor) -> Tensor:
        return unary.tanh(x)


class Softplus(Module):
    """Computes `log(1 + exp(beta * x)) / beta`."""

    def __init__(self, beta: float = 1, threshold: float = 20) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, x: Tensor) -> Tensor:
        return activation.softplus(x, self.beta, self.threshold)


class Softmax(Module):
    """Turns scores into probabilities along a dimension."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return activation.softmax(x, self.dim)


class LogSoftmax(Module):
    """Computes the logarithm of `Softmax`."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        return activation.log_softmax(x, self.dim)


class Dropout(Module):
    """In training, zeroes each value with probability `p` and scales the rest up to match."""

    def __init__(self, p: float = 0.5, inplace: bool = False, generator: Generator | None = None) -> None:
        super().__init__()
        self.p, self.inplace, self.generator = activation.check_dropout_rate(p), inplace, generator

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        return activation.dropout(x, self.p, self.training, self.inplace, self.generator, addend=addend)

    def extra_repr(self) -> str:
        return f"p={self.p}"
