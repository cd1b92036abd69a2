"""The layers as functions."""

from ..ops.activation import (
    dropout,
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    logsigmoid,
    prelu,
    relu,
    silu,
    softmax,
    softplus,
)
from ..ops.loss import binary_cross_entropy_with_logits
from ..ops.products import linear
from ..ops.unary import sigmoid, tanh

__all__ = [
    "binary_cross_entropy_with_logits",
    "dropout",
    "elu",
    "gelu",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "prelu",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
