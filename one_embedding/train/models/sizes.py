"""How much memory a model will take, known before it is built."""

import os
from pathlib import Path

from ...kernels.arrays import gpu_memory
from . import MODELS, Network
from .features import Footprint, Shape

# Training holds a weight, its gradient and its optimizer's state, and copies of them while it saves.
_BYTES_PER_WEIGHT = 32
_FLOATS_AT_ONCE = 1 << 28  # in the widest layer of one batch
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def footprint(network: Network, shape: Shape) -> Footprint:
    """A module of the user's own does not say, so only its input is counted."""
    return network.footprint(shape) if hasattr(network, "footprint") else Footprint(0, shape.flat)


def rows_at_once(network: Network, shape: Shape) -> int:
    return max(_FLOATS_AT_ONCE // max([footprint(network, shape).floats_per_row, *(shape.hidden or ())]), 1)


def _memory_bytes(device: str) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        limits.append(int(text))
    if device != "cpu":
        limits.append(gpu_memory()[1])
    return min(limits)


def check_fits(network: Network, shape: Shape, device: str) -> None:
    memory, weights = _memory_bytes(device), footprint(network, shape).weights
    if weights * _BYTES_PER_WEIGHT <= memory:
        return
    name = next((f"--model {name}" for name, kind in MODELS.items() if kind is network), "The model")
    smaller = ["mmoe"] if shape.labels > 1 else ["deepfm", "fm"]
    fitting = [other for other in smaller if footprint(MODELS[other], shape).weights * _BYTES_PER_WEIGHT <= memory]
    raise MemoryError(
        f"{name} on {shape.fields + shape.dense:,} columns with --dim {shape.dim} has about {weights / 1e6:,.0f} "
        f"million weights. Training it takes {weights * _BYTES_PER_WEIGHT / 2**30:,.1f} GiB, and there are "
        f"{memory / 2**30:,.1f}. Use {f'--model {fitting[0]}' if fitting else 'a smaller --dim'}, or --ignore columns."
    )
