"""Collectives on local tensors, which all ranks call in the same order. They record no gradients."""

from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from .._tensor import Tensor
from ..core.base import wrap
from ..core.devices import DeviceLike, move
from ..core.grad_mode import no_grad
from ..core.placements import check_rank
from ..kernels.arrays import Array, namespace
from ..ops.boundary import ShapeError
from ..ops.common import checked, packed
from ..ops.creation import DType
from ..store.errors import OptionError
from ..transport.world import WORLD

__all__ = [
    "all_gather", "all_gather_into_tensor", "all_reduce", "all_to_all", "barrier", "broadcast", "gather", "recv",
    "reduce", "reduce_scatter", "reduce_scatter_tensor", "scatter", "send",
]  # fmt: skip

_arrived: dict[int, deque[tuple[np.ndarray, str]]] = defaultdict(deque)  # by sender: values, and their device's type


def _local(caller: str, tensor: Tensor) -> Tensor:
    if checked(tensor).is_global:
        raise ValueError(f"{caller}: expected a local tensor. Use to_local().")
    return tensor


def _by_rank(caller: str, tensors: Sequence[Tensor] | None) -> dict[int, Tensor]:
    if not isinstance(tensors, list | tuple) or len(tensors) != WORLD.size:
        raise OptionError(f"{caller}: expected a list with one tensor for each of {WORLD.size} rank(s).")
    return dict(enumerate(tensors))


@no_grad()
def _fill(target: Tensor, values: Array) -> None:
    target.copy_(wrap(values))


def _deliver(caller: str, sends: dict[int, Tensor], receives: dict[int, Tensor]) -> None:
    """Fill tensors with what the ranks send, once all have seen that those fit."""

    def describe(tensors: dict[int, Tensor]) -> dict[int, str]:
        return {rank: f"{_local(caller, x).dtype} {tuple(x.shape)} on {x.device.type}" for rank, x in tensors.items()}

    offers, wanted = WORLD.all_gather_object(caller, describe(sends)), describe(receives)
    with WORLD.together(caller):
        for rank, offer in enumerate(offers):
            if offer.get(WORLD.rank) != wanted.get(rank):
                raise ShapeError(f"{caller}: {offer.get(WORLD.rank)} from rank {rank} does not fit {wanted.get(rank)}.")
    like = next(iter((sends | receives).values()))._array
    arrays = {rank: namespace(like).empty(x._array.shape, x._array.dtype) for rank, x in receives.items()}
    WORLD.exchange({rank: packed(x) for rank, x in sends.items()}, arrays, like)
    for rank, target in receives.items():
        _fill(target, arrays[rank])


def _sum(caller: str, tensor: Tensor) -> Array:
    WORLD.all_reduce(caller, total := _local(caller, tensor)._array.copy(order="C"))
    return total


def barrier() -> None:
    """Wait until every rank has come here."""
    WORLD.exchange_counts("barrier")


def all_reduce(tensor: Tensor) -> None:
    """Replace the tensor with its sum over the ranks."""
    _fill(tensor, _sum("all_reduce", tensor))


def reduce(tensor: Tensor, dst: int) -> None:
    """Replace rank `dst`'s tensor with the sum over the ranks."""
    check_rank("reduce", dst)
    total = _sum(f"reduce to rank {dst}", tensor)
    if dst == WORLD.rank:
        _fill(tensor, total)


def broadcast(tensor: Tensor, src: int) -> None:
    """Replace the tensor with rank `src`'s."""
    check_rank("broadcast", src)
    _fill(tensor, WORLD.broadcast("broadcast", _local("broadcast", tensor)._array, src))


def all_gather(tensor_list: Sequence[Tensor], tensor: Tensor) -> None:
    """Fill the list with every rank's tensor."""
    _deliver("all_gather", dict.fromkeys(range(WORLD.size), tensor), _by_rank("all_gather", tensor_list))


def gather(tensor: Tensor, gather_list: Sequence[Tensor] | None = None, dst: int = 0) -> None:
    """Fill rank `dst`'s list with every rank's tensor."""
    check_rank("gather", dst)
    _deliver("gather", {dst: tensor}, _by_rank("gather", gather_list) if dst == WORLD.rank else {})


def scatter(tensor: Tensor, scatter_list: Sequence[Tensor] | None = None, src: int = 0) -> None:
    """Fill each rank's tensor with its entry in rank `src`'s list."""
    check_rank("scatter", src)
    _deliver("scatter", _by_rank("scatter", scatter_list) if src == WORLD.rank else {}, {src: tensor})


@no_grad()
def reduce_scatter(output: Tensor, input_list: Sequence[Tensor]) -> None:
    """Fill each rank's output with the sum of its entries in all ranks' lists."""
    parts = _local("reduce_scatter", output).new_zeros(WORLD.size, *output.shape)
    _deliver("reduce_scatter", _by_rank("reduce_scatter", input_list), dict(enumerate(parts)))
    output.copy_(parts.sum(0))


def all_to_all(output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor]) -> None:
    """Send each rank its entry of the inputs, and fill the outputs with what each rank sends."""
    _deliver("all_to_all", _by_rank("all_to_all", input_tensor_list), _by_rank("all_to_all", output_tensor_list))


def send(input: Tensor, dst: int, send_meta: bool = True) -> None:
    """Send a tensor to a rank's `recv`. Its shape and dtype always go with it, so `send_meta` is only a hint."""
    check_rank("send", dst)
    letter = _local("send", input).numpy().copy(), input.device.type
    if dst == WORLD.rank:
        _arrived[WORLD.rank].append(letter)
    else:
        WORLD.send_object(letter, dst)


def recv(
    src: int,
    shape: Sequence[int] | None = None,
    dtype: DType = None,
    device: DeviceLike | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Return the next tensor that a rank has sent, which must have `shape` and `dtype` if they are given."""
    check_rank("recv", src)
    if not _arrived[src]:
        if src == WORLD.rank:
            raise RuntimeError("recv: nothing has been sent by this rank to itself.")
        _arrived[src].append(WORLD.receive_object(src))
    values, device_type = _arrived[src][0]
    result = wrap(move(values, device or (device_type if out is None else out.device)))
    wanted = (dtype or result.dtype, tuple(result.shape if shape is None else shape))
    for kind, sizes in [wanted, *([] if out is None else [(_local("recv", out).dtype, tuple(out.shape))])]:
        if (kind, sizes) != (result.dtype, result.shape):
            raise ShapeError(f"recv: {result.dtype} {tuple(result.shape)} does not fit {kind} {sizes}.")
    _arrived[src].popleft()
    if out is not None:
        _fill(out, result._array)
    return result if out is None else out


def _one_for_each_rank(caller: str, whole: Tensor, part: Tensor) -> list[Tensor]:
    """View a tensor that holds the ranks' parts, joined or stacked along its first dimension."""
    if whole.shape == (WORLD.size, *part.shape):
        return list(whole.unbind())
    if not part.ndim or whole.shape != (WORLD.size * len(part), *part.shape[1:]):
        raise ShapeError(f"{caller}: {tuple(whole.shape)} does not hold {WORLD.size} of {tuple(part.shape)}.")
    return list(whole.tensor_split(WORLD.size))


@no_grad()
def all_gather_into_tensor(output_tensor: Tensor, input_tensor: Tensor) -> None:
    """Fill the output with every rank's tensor, joined or stacked along the first dimension."""
    all_gather(_one_for_each_rank("all_gather_into_tensor", output_tensor, input_tensor), input_tensor)


@no_grad()
def reduce_scatter_tensor(output_tensor: Tensor, input_tensor: Tensor) -> None:
    """Fill each rank's output with its part, along the first dimension, of the sum of all ranks' inputs."""
    reduce_scatter(output_tensor, _one_for_each_rank("reduce_scatter_tensor", input_tensor, output_tensor))
