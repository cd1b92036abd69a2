"""Watching one call of a network."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._tensor import Tensor
from ..core.base import map_tensors, tensors_in
from ..core.locality import locally, state
from ..kernels.arrays import to_host


@dataclasses.dataclass(frozen=True)
class Ref:
    """Stands for a tensor, in a call's arguments."""

    number: int  # among the recording's `steps`


class Step(NamedTuple):
    """Where a tensor came from."""

    name: str | None  # of an input or a weight
    operator: str | None  # that made it, if that has a mapping
    arguments: tuple[Any, ...]  # that operator's, by position and by keyword
    caller: str  # the operator that the network itself called
    is_of_data: bool  # whether the inputs have led to it
    values: np.ndarray


class Recording:
    """An operator that is not `mapped` is recorded as the operators that it calls."""

    def __init__(self, mapped: Collection[str], inputs: Mapping[str, Tensor], weights: Mapping[str, Tensor]) -> None:
        self.steps: list[Step] = []
        self.problem: str | None = None
        self._mapped, self._caller = mapped, ""
        self._seen: dict[int, tuple[Tensor, int, Ref]] = {}  # by the id of the array, which the tensor keeps in use
        for name, tensor in (*weights.items(), *inputs.items()):
            self._add(tensor, name=name, is_of_data=name in inputs)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        state.watcher = self
        try:
            yield
        finally:
            state.watcher = None

    def _add(
        self, tensor: Tensor, name: str | None = None, operator: str | None = None, arguments: tuple[Any, ...] = (),
        is_of_data: bool = False,
    ) -> Ref:  # fmt: skip
        ref, values = Ref(len(self.steps)), to_host(tensor._array)
        values = values.copy() if name is None and not is_of_data else values  # it may be changed in place later
        self.steps.append(Step(name, operator, arguments, self._caller, is_of_data, values))
        self._seen[id(tensor._array)] = tensor, tensor._storage.version, ref
        return ref

    def ref_of(self, tensor: Tensor) -> Ref:
        if id(tensor._array) not in self._seen:
            return self._add(tensor)
        first, version, ref = self._seen[id(tensor._array)]
        if first._storage.version != version:
            self.problem = self.problem or "it changes a part of a tensor in place"
        return ref

    def read(self, tensor: Tensor) -> None:
        if self.steps[self.ref_of(tensor).number].is_of_data:
            self.problem = self.problem or "it reads a tensor's values into Python, as item(), numpy() and `if` do"

    def around(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            outer, self._caller = self._caller, self._caller or name
            try:
                return self._call(name.removesuffix("_"), function, args, kwargs)
            finally:
                self._caller = outer

        return call

    def _call(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        arguments, operands = map_tensors(self.ref_of, (args, kwargs)), tensors_in((args, kwargs))
        is_of_data = any(self.steps[self.ref_of(tensor).number].is_of_data for tensor in operands)
        versions = [tensor._storage.version for tensor in operands]
        if name in self._mapped:
            result = function(*args, **kwargs)
            for tensor in tensors_in(result):
                self._add(tensor, operator=name, arguments=arguments, is_of_data=is_of_data)
            return result
        with locally(False):
            result = function(*args, **kwargs)
        for tensor, version in zip(operands, versions, strict=True):
            if tensor._storage.version != self._seen[id(tensor._array)][1] == version:
                self._add(tensor, is_of_data=is_of_data)
        for tensor in tensors_in(result):
            if id(tensor._array) not in self._seen:
                self._add(tensor, is_of_data=is_of_data)
        return result
