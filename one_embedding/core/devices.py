"""Where a tensor's memory is."""

import functools
import re
from typing import Any, TypeAlias

from ..kernels import arrays
from ..kernels.arrays import Array

cuda_means_cpu = False  # for scripts that name a GPU, on a machine that has none


class device:
    """A place for tensors: `device("cpu")`, `device("cuda:1")` or `device("cuda", 1)`."""

    def __init__(self, type: "str | device", index: int | None = None) -> None:
        text = str(type) if index is None else f"{type}:{index}"
        parts = re.fullmatch(r"(cpu|cuda)(?::(\d+))?", text)
        if parts is None:
            raise RuntimeError(f"{text!r} is not a device. Use 'cpu', 'cuda' or 'cuda:N'.")
        self.type: str = "cpu" if cuda_means_cpu else parts[1]
        number = parts[2] if self.type == parts[1] else 0
        self.index = int(number or (arrays.current_gpu() if self.type == "cuda" else 0))

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __str__(self) -> str:
        return f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}, index={self.index})"


DeviceLike: TypeAlias = device | str
CPU = device("cpu")


def _gpu(index: int) -> device:
    arrays.cupy(index)  # operators ask for devices first, so this is where a new thread selects the GPU
    return _numbered(index)


@functools.cache
def _numbered(index: int) -> device:
    return device("cuda", index)


def device_of(array: Array) -> device:
    return CPU if arrays.device_type(array) == "cpu" else _gpu(array.device.id)


def move(array: Array, target: DeviceLike | None, non_blocking: bool = False) -> Array:
    """Return `array` on the target device: itself if it is there already, or if there is no target."""
    if target is None:
        return array
    place = device(target)
    return arrays.to_device(array, place.type, place.index, non_blocking)
