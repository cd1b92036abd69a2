"""Reading a pickle as data. It may name only containers, arrays and what the caller knows how to make."""

import io
import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..core import dtypes

MAX_VALUES, _MAX_DEPTH = 10_000_000, 100
_HASHED_WHOLE = {"TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "FROZENSET"}


def _too_large() -> ValueError:
    return ValueError(f"it holds over {MAX_VALUES:,} values, or nests tuples over {_MAX_DEPTH} deep")


def _check_opcodes(content: bytes) -> None:
    """Refuse what would harm Python's own reader: it trusts lengths and memo numbers, and hashes keys without bound."""
    stack: list[tuple[int, int]] = []  # for each value, the size and the depth of what hashing it would visit
    marks, memo = list[int](), dict[int, tuple[int, int]]()
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name == "MARK":
            marks.append(len(stack))
        elif opcode.name.endswith("PUT") or opcode.name == "MEMOIZE":
            if not 0 <= (argument or 0) <= len(content):
                raise ValueError("it refers to a value that it cannot hold")
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif opcode.name.endswith("GET") or opcode.name == "DUP":
            stack.append(stack[-1] if argument is None else memo[argument])
        else:
            taken = opcode.stack_before
            is_marked = pickletools.markobject in taken
            first = marks.pop() - taken.index(pickletools.markobject) if is_marked else len(stack) - len(taken)
            if first < (marks[-1] if marks else 0):
                raise ValueError("its stack is out of order")
            parts, stack[first:] = stack[first:] if opcode.name in _HASHED_WHOLE else [], []
            size, depth = 1 + sum(part[0] for part in parts), 1 + max((part[1] for part in parts), default=0)
            if size > MAX_VALUES or depth > _MAX_DEPTH:
                raise _too_large()
            stack += [(size, depth)] * len(opcode.stack_after)


class _Deferred:
    """What a pickle builds in the place of an object: inert arguments and state, for us to check afterwards."""

    path: str
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _array(arguments: Any, state: Any) -> np.ndarray:
    _, shape, dtype, is_fortran, content = state
    return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran else "C").copy()


def _dtype(arguments: Any, state: Any) -> np.dtype:
    return dtypes.from_numpy_dtype(arguments[0])._numpy.newbyteorder(state[1])


_PLAIN: dict[str, Callable[..., Any]] = {
    "numpy.ndarray": lambda arguments, state: None,
    "numpy.dtype": _dtype,
    "numpy.core.multiarray._reconstruct": _array,
    "numpy.core.multiarray.scalar": lambda arguments, state: np.frombuffer(arguments[1], arguments[0])[0],
    "_codecs.encode": lambda arguments, state: arguments[0].encode("latin1"),
}


class _Reader(pickle.Unpickler):
    def __init__(self, content: bytes, makers: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(io.BytesIO(content))
        self._makers, self._made = {**_PLAIN, **makers}, dict[int, tuple[Any, int]]()

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if path == "collections.OrderedDict":
            return OrderedDict
        if path not in self._makers:
            raise pickle.UnpicklingError(
                f"it names {path!r}, and only tensors, arrays and plain data are read. Save a state_dict()"
            )
        return type(name, (_Deferred,), {"path": path})

    def persistent_load(self, pid: Any) -> Any:
        return pid

    def built(self, value: Any) -> tuple[Any, int]:
        """Return what a value stands for, and how many values a walk over that meets. Shared parts are made once."""
        if id(value) not in self._made:
            if isinstance(value, _Deferred):
                parts = [self.built(value.arguments), self.built(value.state)]
            elif isinstance(value, dict):
                parts = list(map(self.built, dict.values(value)))
            elif type(value) in (list, tuple):
                parts = list(map(self.built, value))
            else:
                return value, 1
            if (size := 1 + sum(part[1] for part in parts)) > MAX_VALUES:
                raise _too_large()
            items = [part[0] for part in parts]
            if isinstance(value, _Deferred):
                self._made[id(value)] = self._makers[value.path](*items), size
            else:
                whole = zip(dict.keys(value), items, strict=True) if isinstance(value, dict) else items
                self._made[id(value)] = type(value)(whole), size
        return self._made[id(value)]


def read_pickle(content: bytes, makers: Mapping[str, Callable[..., Any]]) -> Any:
    """`makers` has a function of an object's arguments and state for each class that the pickle may name."""
    _check_opcodes(content)
    reader = _Reader(content, makers)
    return reader.built(reader.load())[0]
