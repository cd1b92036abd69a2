"""Moving between local and global tensors. On one rank, no value has to move."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from ..core.placements import Placement, Sbp, checked_sbp

if TYPE_CHECKING:
    from .._tensor import Tensor


def _relabelled(input: Tensor, sbp: Any, device: str, copy: bool) -> Tensor:
    moved = input.to(device, copy=copy)
    result = moved.reshape(moved.shape)
    result._sbp = sbp
    return result


def _expect(input: Tensor, is_global: bool, caller: str) -> None:
    if input.is_global != is_global:
        raise RuntimeError(f"{caller}: expected a {'global' if is_global else 'local'} tensor. Use to_global().")


def local_to_global(
    input: Tensor, placement: Placement = None, sbp: Sbp = None, check_meta: bool = True, copy: bool = False
) -> Tensor:
    """Make a global tensor from each rank's part. `check_meta` compares the ranks' shapes."""
    _expect(input, False, "local_to_global")
    return _relabelled(input, checked_sbp(placement, sbp, input.ndim), cast(Any, placement).type, copy)


def global_to_global(
    input: Tensor,
    placement: Placement = None,
    sbp: Sbp = None,
    grad_sbp: Sbp = None,
    check_meta: bool = False,
    copy: bool = False,
) -> Tensor:
    """Give a global tensor another placement or sbp. `grad_sbp` is how its gradient is to be spread."""
    _expect(input, True, "global_to_global")
    place = placement or input.placement
    result = _relabelled(input, checked_sbp(place, sbp or input.sbp, input.ndim), place.type, copy)
    if grad_sbp:
        spread = checked_sbp(place, grad_sbp, input.ndim)
        if result.requires_grad:
            result.register_hook(lambda g: _relabelled(g, spread, place.type, False))
    return result


def to_global(input: Tensor, placement: Placement = None, sbp: Sbp = None, **kwargs: Any) -> Tensor:
    """`local_to_global` or `global_to_global`, whichever fits."""
    return (global_to_global if input.is_global else local_to_global)(input, placement, sbp, **kwargs)


def to_local(input: Tensor, *, copy: bool = False) -> Tensor:
    """Return this rank's part of a global tensor, or a local tensor itself."""
    return _relabelled(input, None, input.device.type, copy) if input.is_global else input.to(copy=copy)


def to_consistent(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The older name of `to_global`."""
    return to_global(input, *args, **kwargs)
