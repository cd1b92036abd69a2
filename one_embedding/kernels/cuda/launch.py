"""Compiling the `.cu` files, and launching their kernels."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, cupy

BLOCK = 256
_MAX_BLOCKS = 4096  # enough to fill any GPU; each thread then strides
_WARP = 32
_REALS = {"float32": "float", "float64": "double"}


def source_of(file: str) -> str:
    """Return a file with its headers pasted in. CuPy's cache would not notice a change to an included one."""
    text = Path(__file__).with_name(file).read_text()
    return re.sub(r'^#include "(.+)"$', lambda include: source_of(include[1]), text, flags=re.MULTILINE)


class Variant(NamedTuple):
    real: str = "float"
    wide: int = 1
    rule: int = 0

    @classmethod
    def of(cls, *arrays: Array, rule: int = 0, packed: bool = True) -> "Variant":
        """Choose 16-byte loads if all rows of these arrays begin on such a boundary."""
        aligned = all(array.data.ptr % 16 == 0 == array.shape[-1] * array.itemsize % 16 for array in arrays)
        return cls(_REALS[arrays[0].dtype.name], 16 // arrays[0].itemsize if packed and aligned else 1, rule)

    @property
    def options(self) -> tuple[str, ...]:
        return "--std=c++17", f"-DREAL={self.real}", f"-DWIDE={self.wide}", f"-DRULE={self.rule}"

    def team(self, width: int) -> int:
        """Return the `shift` of teams that take rows of this width."""
        return min(max(width // self.wide - 1, 0), _WARP - 1).bit_length()


PLAIN = Variant()


@functools.cache
def _module(file: str, variant: Variant) -> Any:
    return cupy().RawModule(code=source_of(file), options=variant.options)


@functools.cache
def kernel(file: str, name: str, variant: Variant = PLAIN) -> Callable[..., None]:
    """Return a function that launches about `threads` threads on the current stream.

    Arrays are contiguous, None is a null pointer, and every number is a 64-bit integer.
    """
    function = _module(file, variant).get_function(name)

    def launch(threads: int, *args: Array | int | None) -> None:
        values = tuple(np.int64(arg or 0) if arg is None or isinstance(arg, int) else arg for arg in args)
        function((min(max(-(-threads // BLOCK), 1), _MAX_BLOCKS),), (BLOCK,), values)

    return launch


def or_null(array: Array) -> Array | None:
    return array if array.size else None
