"""From a function of tensors to a graph.

A network takes sizes from its inputs, as in `x.reshape(len(x), -1)`, and a recording sees only the numbers. So it is
recorded at several sizes, and a number that follows them becomes a `Size`. Any other difference between the recordings
means that one graph cannot stand for the function.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._tensor import Tensor
from ..core.grad_mode import no_grad
from .graph import ELEMENT_TYPES, WEIGHT, Axis, Graph, NotTraceable, Size, Value
from .operators import MAPPINGS
from .recording import Recording, Ref, Step

_MOST_CONSTANT_BYTES = 16 << 20
_MOST_AXES_IN_A_SIZE = 3
_PRIMES = [number for number in range(3, 1000) if all(number % smaller for smaller in range(2, number))]

Tensors = Mapping[str, Tensor]
Sizes = Mapping[Axis, int]


class _Trial(NamedTuple):
    sizes: Sizes
    steps: list[Step]
    outputs: dict[str, Ref]


@no_grad()
def trace(
    function: Callable[[Tensors], Tensors], make_inputs: Callable[[Sizes], Tensors], usual: Sizes, weights: Tensors
) -> Graph:
    """`usual` gives a size for each axis that varies. The graph refers to the `weights` by name."""

    def record(sizes: Sizes) -> _Trial:
        inputs = make_inputs(sizes)
        recording = Recording(MAPPINGS, inputs, {WEIGHT + name: weight for name, weight in weights.items()})
        with recording.watching():
            outputs = {name: recording.ref_of(tensor) for name, tensor in function(inputs).items()}
        if recording.problem:
            raise NotTraceable(recording.problem)
        return _Trial(sizes, recording.steps, outputs)

    # In the first two, the ratio of a number's values has a prime factor for each axis that it follows.
    trials = [record(dict.fromkeys(usual, 2)), record(dict(zip(usual, _PRIMES, strict=False))), record(usual)]
    with contextlib.suppress(ValueError, RuntimeError, IndexError):  # a bare squeeze() fails on one row
        trials.append(record(dict.fromkeys(usual, 1)))
    return _Merger(trials).graph()


class _Merger:
    def __init__(self, trials: list[_Trial]) -> None:
        self._trials, self._graph = trials, Graph("traced/")
        self._values: list[Value | NotTraceable] = []  # a step's refusal counts only if an output needs the step

    def graph(self) -> Graph:
        if len({tuple(step.operator for step in trial.steps) for trial in self._trials}) > 1:
            raise NotTraceable("the operators that it runs depend on the number of rows, or on a history's length")
        for steps in zip(*(trial.steps for trial in self._trials), strict=True):
            try:
                self._values.append(self._value(steps))
            except NotTraceable as refusal:
                self._values.append(refusal)
        outputs = self._merged([trial.outputs for trial in self._trials], "")
        for name, value in outputs.items():
            self._graph("Identity", value, output=name)
        graph = self._graph.leading_to(list(outputs))
        if sum(array.nbytes for array in graph.constants.values()) > _MOST_CONSTANT_BYTES:
            raise NotTraceable(f"it has over {_MOST_CONSTANT_BYTES >> 20} MiB of tensors that are not in its state")
        return graph

    def _value(self, steps: Sequence[Step]) -> Value:
        step, dtype = steps[0], steps[0].values.dtype.name
        who = f"the operator {step.caller}" if step.caller else "a tensor that it uses"
        if step.name is None and step.operator is None and not _is_constant(steps):
            raise NotTraceable(f"{who} has no ONNX mapping")
        args, kwargs = self._merged([one.arguments for one in steps], who) if step.operator else ((), {})
        if dtype not in ELEMENT_TYPES:
            raise NotTraceable(f"{who} has no ONNX mapping for {dtype}")
        value = Value(step.name or "", dtype, self._merged([one.values.shape for one in steps], who))
        if step.operator is None:
            return dataclasses.replace(value, name=step.name or self._graph.name_of(step.values))
        try:
            return dataclasses.replace(value, name=MAPPINGS[step.operator](self._graph, value, *args, **kwargs))
        except (NotImplementedError, TypeError) as error:
            if _is_constant(steps):
                return dataclasses.replace(value, name=self._graph.name_of(step.values))
            raise NotTraceable(f"{who} has no ONNX mapping for these arguments") from error

    def _merged(self, versions: Sequence[Any], who: str) -> Any:
        """Return the one description of something that each trial has a version of."""
        first = versions[0]
        if isinstance(first, dict) and all(version.keys() == first.keys() for version in versions):
            return {name: self._merged([version[name] for version in versions], who) for name in first}
        if isinstance(first, list | tuple) and all(len(version) == len(first) for version in versions):
            parts = [self._merged(part, who) for part in zip(*versions, strict=True)]
            return parts if isinstance(first, list) else tuple(parts)
        if isinstance(first, slice):
            return slice(*self._merged([(version.start, version.stop, version.step) for version in versions], who))
        if all(np.array_equal(version, first) for version in versions):
            if not isinstance(first, Ref):
                return first
            if isinstance(value := self._values[first.number], NotTraceable):
                raise value
            return value
        if all(isinstance(version, int) for version in versions) and (size := self._size(versions)):
            return size
        raise NotTraceable(f"{who} depends on the number of rows, or on a history's length, and not as a multiple")

    def _size(self, numbers: Sequence[int]) -> Size | None:
        for count in range(1, _MOST_AXES_IN_A_SIZE + 1):
            for axes in itertools.combinations_with_replacement(self._trials[0].sizes, count):
                size = Size(numbers[0] // 2**count, axes)
                if [size.at(trial.sizes) for trial in self._trials] == list(numbers):
                    return size
        return None


def _is_constant(steps: Sequence[Step]) -> bool:
    return not steps[0].is_of_data and len({(step.values.shape, step.values.tobytes()) for step in steps}) == 1
