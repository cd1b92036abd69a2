"""Data-parallel training."""

from collections.abc import Iterable
from typing import Any, TypeVar

from .._tensor import Tensor
from ..core.replicas import Replicas
from ..transport.world import WORLD
from .module import Module

__all__ = ["DistributedDataParallel"]

M = TypeVar("M", bound=Module)


def _take_from_first_rank(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        tensor._array[...] = WORLD.broadcast("DistributedDataParallel", tensor._array, 0)


def _share_buffers(module: Module, args: Any) -> None:
    if module.training:
        _take_from_first_rank(module.buffers())


def DistributedDataParallel(
    module: M, *, broadcast_buffers: bool = True, broadcast_parameters: bool = True, bucket_size: int = 10
) -> M:
    """Return the module itself, set to average its gradients over the ranks, those of table rows included.

    Parameters start as the first rank's, and in training so do the buffers at each call. Gradients travel `bucket_size`
    at a time, while the backward pass goes on.
    """
    if not isinstance(module, Module):
        raise TypeError(f"DistributedDataParallel: expected a module, but got {type(module).__name__}.")
    if bucket_size < 1:
        raise ValueError(f"DistributedDataParallel: bucket_size must be positive, but got {bucket_size}.")
    if WORLD.size == 1:
        return module
    if any(parameter.is_global for parameter in module.parameters()):
        raise ValueError("DistributedDataParallel: the module is global, so its gradients cover all ranks already.")
    members: list[tuple[str, Tensor]] = [*module.named_parameters(), *module.named_buffers()]
    options = {"bucket_size": bucket_size, "what is broadcast": (broadcast_buffers, broadcast_parameters)}
    WORLD.check_same("a data-parallel module", {**options, **{name: (tuple(x.shape), x.dtype) for name, x in members}})
    if broadcast_parameters:
        _take_from_first_rank(x for _, x in members)
    if broadcast_buffers:
        module.register_forward_pre_hook(_share_buffers)
    Replicas([parameter for parameter in module.parameters() if parameter._rows is None], bucket_size)
    for parameter in module.parameters():
        if parameter._rows is not None:
            parameter._rows.gradient_scale = 1 / WORLD.size
    return module
