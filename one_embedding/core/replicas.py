"""Finishing the gradients of parameters that every rank has a copy of, a bucket of them at a time."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from ..kernels.arrays import Array, device_type, namespace
from ..transport.group import Group
from ..transport.world import WORLD
from .base import wrap
from .boxing import gradient_for_users
from .layouts import WHOLE

if TYPE_CHECKING:
    from .._tensor import Tensor

_GLOBAL_BUCKET_SIZE = 32


def _summed(group: Group, arrays: Sequence[Array], bucket_size: int, factor: float = 1) -> Iterator[Tensor]:
    for _, alike in itertools.groupby(arrays, lambda array: (array.dtype, device_type(array))):
        while bucket := list(itertools.islice(alike, bucket_size)):
            flat = namespace(bucket[0]).concatenate([array.reshape(-1) for array in bucket])
            if factor != 1:
                flat *= factor
            group.all_reduce("summing gradients", flat)
            ends = itertools.accumulate(array.size for array in bucket)
            yield from (wrap(flat[end - a.size : end].reshape(a.shape)) for a, end in zip(bucket, ends, strict=True))


class Replicas:
    """The parameters of one data-parallel module, whose gradients are averaged."""

    def __init__(self, parameters: Sequence[Tensor], bucket_size: int, group: Group) -> None:
        self._group = group
        self._parameters, self._bucket_size = list(map(weakref.ref, parameters)), bucket_size
        for parameter in parameters:
            parameter._replicas = self

    def averaged(self, gradients: dict[int, Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """A parameter that only some ranks have used gets zeros from the others."""
        parameters = [parameter for reference in self._parameters if (parameter := reference()) is not None]
        used = np.array([id(x) in gradients for x in parameters], np.uint8)
        self._group.all_reduce("a data-parallel backward", used, "MAX")
        parameters = list(itertools.compress(parameters, used))
        arrays = [
            gradients[id(x)]._array if id(x) in gradients else namespace(x._array).zeros_like(x._array)
            for x in parameters
        ]
        return zip(parameters, _summed(self._group, arrays, self._bucket_size, 1 / self._group.size), strict=True)


def final_gradients(pairs: list[tuple[Tensor, Tensor]]) -> Iterator[tuple[Tensor, Tensor]]:
    """Turn what one backward pass brought to global and data-parallel tensors into their gradients."""
    whole, by_tensor = [], {id(tensor): gradient for tensor, gradient in pairs}
    for tensor, gradient in pairs:
        if tensor._layout is None:
            continue
        if tensor._layout.spread == WHOLE and not gradient.requires_grad and WORLD.size > 1:
            whole.append(tensor)
        else:
            yield tensor, gradient_for_users(gradient, tensor._layout)
    sums = _summed(WORLD, [by_tensor[id(x)]._array for x in whole], _GLOBAL_BUCKET_SIZE)
    for tensor, gradient in zip(whole, sums, strict=True):
        gradient._layout = tensor._layout
        yield tensor, gradient
    for replicas in dict.fromkeys(tensor._replicas for tensor, _ in pairs if tensor._layout is None):
        yield from cast(Replicas, replicas).averaged(by_tensor)
