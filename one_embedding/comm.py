"""Collectives on local tensors. With one rank, each is a check and at most a copy."""

from collections import deque
from collections.abc import Sequence

from ._tensor import Tensor
from .core.devices import DeviceLike
from .core.grad_mode import no_grad
from .core.placements import RANK, WORLD_SIZE, check_rank
from .ops.boundary import ShapeError
from .ops.common import checked
from .ops.creation import DType
from .store.errors import OptionError

__all__ = [
    "all_gather", "all_reduce", "all_to_all", "barrier", "broadcast", "gather", "recv", "reduce", "reduce_scatter",
    "scatter", "send",
]  # fmt: skip

_sent: deque[Tensor] = deque()  # from this rank to itself


def _local(caller: str, tensor: Tensor) -> Tensor:
    if checked(tensor).is_global:
        raise ValueError(f"{caller}: expected a local tensor. Use to_local().")
    return tensor


def _one_for_each_rank(caller: str, tensors: Sequence[Tensor] | None) -> Sequence[Tensor]:
    if not isinstance(tensors, list | tuple) or len(tensors) != WORLD_SIZE:
        raise OptionError(f"{caller}: expected a list with one tensor for each of {WORLD_SIZE} rank(s).")
    return tensors


@no_grad()
def _deliver(caller: str, target: Tensor, source: Tensor) -> Tensor:
    if (_local(caller, target).shape, target.dtype) != (_local(caller, source).shape, source.dtype):
        raise ShapeError(
            f"{caller}: {source.dtype} {tuple(source.shape)} does not fit {target.dtype} {tuple(target.shape)}."
        )
    return target.copy_(source)


def barrier() -> None:
    """Wait until every rank has come here."""


def all_reduce(tensor: Tensor) -> None:
    """Replace the tensor with its sum over the ranks."""
    _local("all_reduce", tensor)


def reduce(tensor: Tensor, dst: int) -> None:
    """Replace rank `dst`'s tensor with the sum over the ranks."""
    check_rank("reduce", dst)
    _local("reduce", tensor)


def broadcast(tensor: Tensor, src: int) -> None:
    """Replace the tensor with rank `src`'s."""
    check_rank("broadcast", src)
    _local("broadcast", tensor)


def all_gather(tensor_list: Sequence[Tensor], tensor: Tensor) -> None:
    """Fill the list with every rank's tensor."""
    _deliver("all_gather", _one_for_each_rank("all_gather", tensor_list)[RANK], tensor)


def gather(tensor: Tensor, gather_list: Sequence[Tensor] | None = None, dst: int = 0) -> None:
    """Fill rank `dst`'s list with every rank's tensor."""
    check_rank("gather", dst)
    _deliver("gather", _one_for_each_rank("gather", gather_list)[RANK], tensor)


def scatter(tensor: Tensor, scatter_list: Sequence[Tensor] | None = None, src: int = 0) -> None:
    """Fill each rank's tensor with its entry in rank `src`'s list."""
    check_rank("scatter", src)
    _deliver("scatter", tensor, _one_for_each_rank("scatter", scatter_list)[RANK])


def reduce_scatter(output: Tensor, input_list: Sequence[Tensor]) -> None:
    """Fill each rank's output with the sum of its entries in all ranks' lists."""
    _deliver("reduce_scatter", output, _one_for_each_rank("reduce_scatter", input_list)[RANK])


def all_to_all(output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor]) -> None:
    """Send each rank its entry of the inputs, and fill the outputs with what each rank sends."""
    _deliver(
        "all_to_all", *(_one_for_each_rank("all_to_all", one)[RANK] for one in (output_tensor_list, input_tensor_list))
    )


def send(input: Tensor, dst: int, send_meta: bool = True) -> None:
    """Send a tensor to a rank's `recv`. Its shape and dtype always go with it, so `send_meta` is only a hint."""
    check_rank("send", dst)
    _sent.append(_local("send", input).detach().clone())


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
    if not _sent:
        raise RuntimeError("recv: nothing has been sent, and no other rank could send it.")
    waiting = _sent[0]
    target = (
        waiting.new_empty(waiting.shape if shape is None else shape, dtype=dtype, device=device) if out is None else out
    )
    _deliver("recv", target, waiting)
    _sent.popleft()
    return target
