"""First values for parameters. Each function fills a tensor in place, outside the graph, and returns it."""

import math

import numpy as np

from .._tensor import Tensor
from ..core.generator import numbers
from ..core.grad_mode import no_grad
from ..ops.common import one_of

__all__ = [
    "calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_", "orthogonal_",
    "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip
_LINEAR = ("linear", "sigmoid", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = {**dict.fromkeys(_LINEAR, 1.0), "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor that keeps a signal's variance through an activation. `param` is leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"No gain is known for {nonlinearity!r}. Use leaky_relu or one of: {', '.join(_GAINS)}.")
    return _GAINS[nonlinearity]


@no_grad()
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Draw from [a, b)."""
    return tensor.uniform_(a, b)


@no_grad()
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Draw from a normal distribution."""
    return tensor.normal_(mean, std)


@no_grad()
def trunc_normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Tensor:
    """Draw from a normal distribution limited to the absolute bounds `a` and `b`."""
    from scipy.stats import truncnorm

    distribution = truncnorm((a - mean) / std, (b - mean) / std, mean, std)
    return tensor.copy_(distribution.rvs(tensor.shape, random_state=numbers(None)))


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def _fans(tensor: Tensor, data_format: str) -> dict[str, int]:
    if tensor.ndim < 2:
        raise ValueError(f"Fan-in and fan-out need at least 2 dimensions, but the tensor has {tensor.ndim}.")
    one_of("data_format", data_format, "NCW", "NCHW", "NCDHW", "NWC", "NHWC", "NDHWC")
    kernel = tensor.shape[2:] if data_format.startswith("NC") else tensor.shape[1:-1]
    return {"fan_in": max(math.prod(tensor.shape[1:]), 1), "fan_out": max(tensor.shape[0] * math.prod(kernel), 1)}


def _xavier_std(tensor: Tensor, gain: float, data_format: str) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor, data_format).values()))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str, data_format: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', but got {mode!r}.")
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor, data_format)[mode])


def _uniform_with_std(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, *, data_format: str = "NCHW") -> Tensor:
    """Draw uniformly, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain, data_format))


def xavier_normal_(tensor: Tensor, gain: float = 1.0, *, data_format: str = "NCHW") -> Tensor:
    """Draw normally, with variance `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain, data_format))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", *, data_format: str = "NCHW"
) -> Tensor:
    """Draw uniformly, with variance `gain**2 / fan`."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity, data_format))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", *, data_format: str = "NCHW"
) -> Tensor:
    """Draw normally, with variance `gain**2 / fan`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity, data_format))


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Draw a matrix with orthonormal rows or columns, times `gain`. Trailing dimensions count as one."""
    shape = len(tensor), _fans(tensor, "NCHW")["fan_in"]
    q, r = np.linalg.qr(numbers(None).standard_normal((max(shape), min(shape))))
    q *= gain * np.sign(np.diag(r))  # QR's own choice of signs would bias the draw
    return tensor.copy_((q if shape[0] >= shape[1] else q.T).reshape(tensor.shape))


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on its diagonal, and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, but got the shape {tuple(tensor.shape)}.")
    return tensor.copy_(np.eye(*tensor.shape))
