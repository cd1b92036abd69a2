"""Applying dropout's masks."""

from ..arrays import Array
from ..masks import Mask
from ..threads import parallel
from .hashing import GOLDEN_RATIO, mix, u64
from .jit import kernel

__all__ = ["dropout"]

_VALUE_BYTES = 16  # the memory traffic that takes as long as masking one value


@kernel
def _drop(first: int, key: int, threshold: int, scale: float, x: Array, out: Array) -> None:
    counter = u64(key) + u64(first) * GOLDEN_RATIO
    for i in range(len(x)):
        kept = mix(counter) >> u64(11) >= u64(threshold)
        out[i] = x[i] * (scale * kept)  # a branch here would be mispredicted
        counter += GOLDEN_RATIO


def drop_span(start: int, stop: int, x: Array, mask: Mask, out: Array) -> None:
    """Apply a mask between two flat positions. `out` may be `x`."""
    _drop(start, *mask, x.dtype.type(mask.scale), x.reshape(-1)[start:stop], out.reshape(-1)[start:stop])


def dropout(x: Array, mask: Mask, out: Array) -> None:
    parallel(drop_span, x.size, _VALUE_BYTES, x, mask, out)
