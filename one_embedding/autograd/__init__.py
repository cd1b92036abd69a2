"""Automatic differentiation."""

from ..core.engine import backward, grad
from ..core.grad_mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from . import autograd_function
from .autograd_function import Function

__all__ = [
    "Function", "autograd_function", "backward", "enable_grad", "grad", "inference_mode", "is_grad_enabled", "no_grad",
    "set_grad_enabled",
]  # fmt: skip
