"""Tensors that share their memory with PyTorch's."""

import importlib
from typing import Any

from .._tensor import Tensor
from ..ops.creation import from_dlpack

__all__ = ["from_torch", "to_torch"]


def from_torch(torch_tensor: Any) -> Tensor:
    """Return a tensor over a PyTorch tensor's memory, with no history."""
    return from_dlpack(torch_tensor.detach())


def to_torch(flow_tensor: Tensor) -> Any:
    """Return a PyTorch tensor over this one's memory, or over this rank's part of it, with no history."""
    return importlib.import_module("torch").from_dlpack(flow_tensor.detach().to_local())
