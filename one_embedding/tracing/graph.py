"""An ONNX graph as plain data, so that training can store one with no ONNX library."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

OPSET, ML_OPSET = 17, 2  # stored graphs depend on these
ELEMENT_TYPES = {"float32": 1, "int32": 6, "int64": 7, "bool": 9, "float64": 11}  # ONNX's numbers for them
WEIGHT = "weight/"  # begins the name of a value that the model's dense state holds


class NotTraceable(ValueError):
    """A network does something that a graph cannot."""


class GraphRefused(ValueError):
    """ONNX Runtime cannot run a graph, as when it lacks an operator for some dtype."""


class Axis(NamedTuple):
    """A dimension of an input, whose size differs from call to call."""

    input: str
    dim: int


@dataclass(frozen=True)
class Size:
    """An integer that is a multiple of the sizes of some axes."""

    factor: int
    axes: tuple[Axis, ...]

    def at(self, sizes: Mapping[Axis, int]) -> int:
        return self.factor * math.prod(sizes[axis] for axis in self.axes)


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str
    shape: tuple[int | Size, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Node(NamedTuple):
    operator: str  # one of another domain has that before its name, as in ai.onnx.ml.LabelEncoder
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


@dataclass
class Graph:
    """Calling it adds a node. An input is a value, a value's name, or a constant."""

    prefix: str  # of the names that it gives, so that two graphs can be joined
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def __call__(self, operator: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        names = [self.name_of(one) for one in inputs]
        output = output or f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(Node(operator, names, output, attributes))
        return output

    def name_of(self, value: Any) -> str:
        if isinstance(value, Value):
            return value.name
        if isinstance(value, str):
            return value
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants[name] = np.asarray(value, np.float32 if type(value) is float else None)
        return name

    def typed(self, value: Any, dtype: str) -> str:
        """Return a value, a size or a number in this dtype."""
        if isinstance(value, Size):
            return self("Cast", self("Squeeze", self.sizes([value])), to=ELEMENT_TYPES[dtype])
        if not isinstance(value, Value):
            return self.name_of(np.asarray(value, dtype))
        return value.name if value.dtype == dtype else self("Cast", value, to=ELEMENT_TYPES[dtype])

    def sizes(self, shape: Sequence[int | Size]) -> str:
        if not any(isinstance(size, Size) for size in shape):
            return self.name_of(np.array(shape, np.int64))
        return self("Concat", *map(self._size, shape), axis=0)

    def _size(self, size: int | Size) -> Any:
        if not isinstance(size, Size):
            return [size]
        product: Any = [size.factor]
        for axis in size.axes:
            product = self("Mul", product, self("Shape", axis.input, start=axis.dim, end=axis.dim + 1))
        return product

    def reshaped(self, value: Any, shape: Sequence[int | Size]) -> str:
        if sum(isinstance(size, Size) for size in shape) == 1 and 0 not in shape:
            return self("Reshape", value, [-1 if isinstance(size, Size) else size for size in shape])
        return self("Reshape", value, self.sizes(shape), allowzero=1)

    def leading_to(self, outputs: Sequence[str]) -> "Graph":
        """Leave out what these values do not need."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(node.inputs)
                nodes.append(node)
        return Graph(self.prefix, nodes[::-1], {name: a for name, a in self.constants.items() if name in needed})

    def described(self) -> dict[str, Any]:
        constants = {
            name: [array.dtype.name, list(array.shape), base64.b64encode(array.tobytes()).decode()]
            for name, array in self.constants.items()
        }
        return {"nodes": [list(node) for node in self.nodes], "constants": constants}

    @classmethod
    def from_description(cls, described: Mapping[str, Any]) -> "Graph":
        constants = {
            name: np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
            for name, (dtype, shape, data) in described["constants"].items()
        }
        return cls("", [Node(*node) for node in described["nodes"]], constants)
