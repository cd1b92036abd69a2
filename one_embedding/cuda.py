"""What GPUs there are."""

from .kernels.arrays import gpu_count

__all__ = ["device_count", "is_available"]


def device_count() -> int:
    """Return the number of GPUs that CuPy can reach."""
    return gpu_count()


def is_available() -> bool:
    """Say whether CuPy is installed and can reach a GPU."""
    return gpu_count() > 0
