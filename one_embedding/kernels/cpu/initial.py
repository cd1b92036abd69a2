"""Initial values, computed from seed, key and column alone. Snapshots record this generator as version 1."""

import math

import numpy as np

from .. import codes
from ..arrays import Array
from ..threads import parallel
from .gather import gather
from .hashing import GOLDEN_RATIO, mix, u64
from .jit import helper, kernel
from .memory import empty

__all__ = ["initial_values", "read_rows"]

_NO_STATE, _NO_TARGETS = np.empty(0, np.float32), np.empty(0, np.int64)
_DRAW_BYTES = 16  # the memory traffic that takes as long as drawing one value

# Peter Acklam's rational approximation of the normal quantile, good to 1.2e-9: far below float32's rounding.
_TAIL = 0.02425
_CENTRE_TOP = (
    -39.69683028665376,
    220.9460984245205,
    -275.9285104469687,
    138.3577518672690,
    -30.66479806614716,
    2.506628277459239,
)
_CENTRE_BOTTOM = (-54.47609879822406, 161.5858368580409, -155.6989798598866, 66.80131188771972, -13.28068155288572, 1.0)
_TAIL_TOP = (
    -0.007784894002430293,
    -0.3223964580411365,
    -2.400758277161838,
    -2.549732539343734,
    4.374664141464968,
    2.938163982698783,
)
_TAIL_BOTTOM = (0.0, 0.007784695709041462, 0.3224671290700398, 2.445134137142996, 3.754408661907416, 1.0)


@helper
def _polynomial(c: tuple[float, ...], x: float) -> float:
    return ((((c[0] * x + c[1]) * x + c[2]) * x + c[3]) * x + c[4]) * x + c[5]


@helper
def _normal_quantile(p: float) -> float:
    centred = p - 0.5
    if abs(centred) <= 0.5 - _TAIL:
        return centred * _polynomial(_CENTRE_TOP, centred**2) / _polynomial(_CENTRE_BOTTOM, centred**2)
    depth = math.sqrt(-2 * math.log(max(min(p, 1 - p), 1e-320)))
    return math.copysign(_polynomial(_TAIL_TOP, depth) / _polynomial(_TAIL_BOTTOM, depth), centred)


@helper
def _uniform(stream: Array, column: int) -> float:
    """A number strictly between 0 and 1."""
    return (np.int64(mix(stream + u64(column + 1) * GOLDEN_RATIO) >> u64(12)) + 0.5) * 2.0**-52


@kernel
def _initial_values(
    start: int,
    stop: int,
    keys: Array,
    tables: Array,
    found: Array,
    seed: Array,
    initializers: Array,
    bounds: Array,
    state: Array,
    targets: Array,
    out: Array,
) -> None:
    for i in range(start, stop):
        if found[i] >= 0:
            continue
        row = out[targets[i] if len(targets) > 0 else i]
        stream = mix(u64(keys[i]) ^ mix(seed + GOLDEN_RATIO))
        for part in range(len(bounds) - 1):
            spec = initializers[tables[i] if len(tables) > 0 else 0, part]
            offset, scale, lowest, highest = (
                spec[codes.OFFSET],
                spec[codes.SCALE],
                spec[codes.LOWEST],
                spec[codes.HIGHEST],
            )
            normal, p_start, p_width = spec[codes.KIND] == codes.NORMAL, spec[codes.P_START], spec[codes.P_WIDTH]
            for column in range(bounds[part], bounds[part + 1]):
                draw = _uniform(stream, column)
                if normal:
                    draw = _normal_quantile(p_start + p_width * draw)
                row[column] = min(max(offset + scale * draw, lowest), highest)
        for column in range(len(state)):
            row[bounds[-1] + column] = state[column]


@kernel
def _count_negative(numbers: Array, size: int) -> int:
    total = 0
    for i in range(size):
        total += numbers[i] < 0
    return total


def initial_values(
    keys: Array,
    count: Array,
    tables: Array,
    found: Array,
    seed: int,
    initializers: Array,
    bounds: Array,
    state: Array,
    targets: Array,
    out: Array,
) -> None:
    size = int(count[0])
    if new := _count_negative(found, size):
        arguments = keys, tables, found, u64(seed % 2**64), initializers, bounds, state, targets, out
        parallel(_initial_values, size, _DRAW_BYTES * out.shape[1] * new // size, *arguments)


def read_rows(
    keys: Array, count: Array, tables: Array, slots: Array, seed: int, initializers: Array, bounds: Array,
    values: Array, inverse: Array, out: Array,
) -> None:  # fmt: skip
    fresh = empty((int(count[0]), out.shape[1]), np.float32)
    initial_values(keys, count, tables, slots, seed, initializers, bounds, _NO_STATE, _NO_TARGETS, fresh)
    gather(values, slots, fresh, inverse, out)
