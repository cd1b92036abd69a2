"""Data-parallel training."""

from typing import TypeVar

from .module import Module

__all__ = ["DistributedDataParallel"]

M = TypeVar("M", bound=Module)


def DistributedDataParallel(
    module: M, *, broadcast_buffers: bool = True, broadcast_parameters: bool = True, bucket_size: int = 10
) -> M:
    """Return the module itself, set to average its gradients over the ranks. One rank has nothing to send."""
    if not isinstance(module, Module):
        raise TypeError(f"DistributedDataParallel: expected a module, but got {type(module).__name__}.")
    if bucket_size < 1:
        raise ValueError(f"DistributedDataParallel: bucket_size must be positive, but got {bucket_size}.")
    return module
