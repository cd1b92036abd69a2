"""The GPU. A process uses one: the first that it names, or else number 0."""

from typing import NamedTuple

from ..core import devices, dtypes, generator
from ..kernels import arrays
from ..ops.tensor_types import TensorType

__all__ = [
    "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor", "IntTensor", "LongTensor",
    "current_device", "device_count", "empty_cache", "get_device_capability", "get_device_name",
    "get_device_properties", "is_available", "manual_seed", "manual_seed_all", "mem_get_info", "set_device",
    "synchronize",
]  # fmt: skip
Gpu = devices.DeviceLike | int | None


def _index(device: Gpu) -> int:
    if isinstance(device, int):
        return device
    place = devices.device(device or "cuda")
    if place.type != "cuda":
        raise ValueError(f"Expected a CUDA device, but got {place}.")
    return place.index


def device_count() -> int:
    """Return the number of GPUs that CuPy can reach."""
    return arrays.gpu_count()


def is_available() -> bool:
    """Say whether CuPy is installed and can reach a GPU."""
    return arrays.gpu_count() > 0


def current_device() -> int:
    """Return the number of the GPU that "cuda" means."""
    return arrays.current_gpu()


def set_device(device: Gpu) -> None:
    """Choose this process's GPU, before any is used."""
    if not devices.cuda_means_cpu:
        arrays.cupy(_index(device))


class _DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: Gpu = None) -> _DeviceProperties:
    """Return a GPU's `name`, `major`, `minor`, `total_memory` in bytes, and `multi_processor_count`."""
    found = arrays.cupy().cuda.runtime.getDeviceProperties(_index(device))
    numbers = (found[key] for key in ("major", "minor", "totalGlobalMem", "multiProcessorCount"))
    return _DeviceProperties(found["name"].decode(), *numbers)


def get_device_name(device: Gpu = None) -> str:
    """Return a GPU's model name."""
    return get_device_properties(device).name


def get_device_capability(device: Gpu = None) -> tuple[int, int]:
    """Return a GPU's compute capability: its major and its minor number."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def synchronize(device: Gpu = None) -> None:
    """Wait for all queued work, and raise any bad id that it found."""
    if not devices.cuda_means_cpu:
        arrays.cupy(_index(device)).cuda.Device().synchronize()
    arrays.raise_faults()


def mem_get_info(device: Gpu = None) -> tuple[int, int]:
    """Return the GPU's free and total bytes."""
    return arrays.gpu_memory(_index(device))


def empty_cache() -> None:
    """Give back the device memory that is kept for reuse."""
    if is_available():
        arrays.cupy().get_default_memory_pool().free_all_blocks()


def manual_seed(seed: int) -> None:
    """Seed the default generator, which all devices share."""
    generator.manual_seed(seed)


manual_seed_all = manual_seed
BoolTensor = TensorType.of(dtypes.bool, "cuda")
ByteTensor = TensorType.of(dtypes.uint8, "cuda")
CharTensor = TensorType.of(dtypes.int8, "cuda")
IntTensor = TensorType.of(dtypes.int32, "cuda")
LongTensor = TensorType.of(dtypes.int64, "cuda")
HalfTensor = TensorType.of(dtypes.float16, "cuda")
FloatTensor = TensorType.of(dtypes.float32, "cuda")
DoubleTensor = TensorType.of(dtypes.float64, "cuda")
