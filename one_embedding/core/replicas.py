"""Finishing the gradients of parameters that every rank has a copy of, a bucket of them at a time."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Container, Iterator, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from ..kernels.arrays import Array, device_type, namespace
from ..transport.world import WORLD
from .base import wrap
from .boxing import gradient_for_users
from .layouts import WHOLE

if TYPE_CHECKING:
    from .._tensor import Tensor

_GLOBAL_BUCKET_SIZE = 32


def _buckets(tensors: Sequence[Tensor], size: int) -> Iterator[list[Tensor]]:
    for _, alike in itertools.groupby(tensors, lambda x: (x.dtype, device_type(x._array))):
        while bucket := list(itertools.islice(alike, size)):
            yield bucket


def _joined(arrays: Sequence[Array]) -> Array:
    return namespace(arrays[0]).concatenate([array.reshape(-1) for array in arrays])


def _parts(flat: Array, like: Sequence[Tensor]) -> Iterator[Tensor]:
    ends = itertools.accumulate(x._array.size for x in like)
    return (wrap(flat[end - x._array.size : end].reshape(x._array.shape)) for x, end in zip(like, ends, strict=True))


class Replicas:
    """The parameters of one data-parallel module, whose gradients are averaged."""

    def __init__(self, parameters: Sequence[Tensor], bucket_size: int) -> None:
        self._parameters, self._bucket_size = list(map(weakref.ref, parameters)), bucket_size
        for parameter in parameters:
            parameter._replicas = self

    def buckets(self, reached: Container[int]) -> Iterator[list[Tensor]]:
        """Return those that any rank's graph reaches. The last come first, as their gradients usually do."""
        parameters = [x for reference in reversed(self._parameters) if (x := reference()) is not None]
        return _buckets(_on_any_rank(parameters, reached), self._bucket_size)


def _on_any_rank(parameters: list[Tensor], own: Container[int]) -> list[Tensor]:
    marks = np.array([id(x) in own for x in parameters], np.uint8)
    WORLD.all_reduce("a data-parallel backward", marks, "MAX")
    return list(itertools.compress(parameters, marks))


class Averaging:
    """One backward pass's averages. A bucket leaves once it is full, and travels while the pass goes on."""

    def __init__(self, leaves: Sequence[Tensor]) -> None:
        """These are the data-parallel parameters that the pass will reach on this rank."""
        self._reached, self._gradients = set(map(id, leaves)), dict[int, Array]()
        modules = dict.fromkeys(cast(Replicas, leaf._replicas) for leaf in leaves)
        self._buckets = [bucket for replicas in modules for bucket in replicas.buckets(self._reached)]
        self._started: list[tuple[Array, Callable[[bool], None]]] = []

    def add(self, parameter: Tensor, gradient: Tensor) -> None:
        self._gradients[id(parameter)] = gradient._array
        for bucket in self._buckets[len(self._started) :]:  # in one order on all ranks
            if any(id(x) in self._reached and id(x) not in self._gradients for x in bucket):
                break
            self._start(bucket)
        for _, move_on in self._started:
            move_on(False)

    def _start(self, bucket: list[Tensor]) -> None:
        """A parameter that only some ranks have used gets zeros from the others."""
        own = self._gradients
        flat = _joined([own[id(x)] if id(x) in own else namespace(x._array).zeros_like(x._array) for x in bucket])
        flat *= 1 / WORLD.size
        self._started.append((flat, WORLD.start_sum(flat)))

    def close(self) -> None:
        """A pass that has failed does this too, so that the ranks' later sums still pair up."""
        for bucket in self._buckets[len(self._started) :]:
            self._start(bucket)
        for _, move_on in self._started:
            move_on(True)

    def results(self) -> Iterator[tuple[Tensor, Tensor]]:
        if self._buckets:
            used = set(map(id, _on_any_rank([*itertools.chain(*self._buckets)], self._gradients)))
            for bucket, (flat, _) in zip(self._buckets, self._started, strict=True):
                yield from (pair for pair in zip(bucket, _parts(flat, bucket), strict=True) if id(pair[0]) in used)


def global_gradients(pairs: list[tuple[Tensor, Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
    """Turn what one backward pass brought to global tensors into their gradients."""
    whole, by_tensor = [], {id(tensor): gradient for tensor, gradient in pairs}
    for tensor, gradient in pairs:
        assert tensor._layout is not None
        if tensor._layout.spread == WHOLE and not gradient.requires_grad and WORLD.size > 1:
            whole.append(tensor)
        else:
            yield tensor, gradient_for_users(gradient, tensor._layout)
    for bucket in _buckets(whole, _GLOBAL_BUCKET_SIZE):
        flat = _joined([by_tensor[id(x)]._array for x in bucket])
        WORLD.all_reduce("summing gradients", flat)
        for tensor, gradient in zip(bucket, _parts(flat, bucket), strict=True):
            gradient._layout = tensor._layout
            yield tensor, gradient
