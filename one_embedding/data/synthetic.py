"""Criteo-shaped click logs, with power-law ids and labels from a planted model.

The model is the same for every seed, so logs of two seeds serve as training and test data. Nearly all of its signal is
in the ids: a model whose embeddings do not learn stays close to an AUC of 0.5.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from .chunks import CRITEO_DENSE, CRITEO_SPARSE

# The numbers of distinct values in the Criteo Kaggle data.
CRITEO_TABLE_SIZES = (
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
    27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
)  # fmt: skip
_EXPONENT = 1.05
_CHUNK_ROWS = 65536
_MISSING = 0.1
_PLANTED_IDS = 4096  # rarer ids have no effect of their own
_RANK = 4


def power_law_ranks(random: np.random.Generator, size: int, count: int) -> np.ndarray:
    """Draw numbers below `size`, where the chance of n falls as `(n + 1) ** -1.05`, in its continuous form."""
    tail = 1 - _EXPONENT
    ranks = (1 + random.random(count) * ((size + 1) ** tail - 1)) ** (1 / tail)
    return np.minimum(ranks.astype(np.int64) - 1, size - 1)


def _hex_ids(column: int, ranks: np.ndarray, missing: np.ndarray) -> Any:
    scrambled = (ranks * 0x9E3779B1 + (column + 1) * 0x85EBCA6B).astype(">u4")  # odd factors keep ids distinct
    return pa.array(np.frombuffer(scrambled.tobytes().hex().encode(), "S8"), pa.binary(), mask=missing).cast(
        pa.string()
    )


def synthetic_log(rows: int, seed: int) -> Iterator[Any]:
    """Yield `rows` rows as Arrow tables."""
    if rows < 1 or seed < 0:
        raise ValueError(f"A log needs at least 1 row and a seed of at least 0, but got {rows} and {seed}.")
    planted, random = np.random.default_rng([1, 0]), np.random.default_rng([seed, 1])
    effects = planted.normal(0, 0.3, (len(CRITEO_SPARSE), _PLANTED_IDS + 1))
    factors = planted.normal(0, 0.12, (*effects.shape, _RANK))
    effects[:, -1] = factors[:, -1] = 0
    slopes = planted.normal(0, 0.04, len(CRITEO_DENSE))
    for start in range(0, rows, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, rows - start)
        logits, factor_sum, columns = np.full(count, -1.3), np.zeros((count, _RANK)), {}
        for number, name in enumerate(CRITEO_DENSE):
            level, missing = random.standard_normal(count), random.random(count) < _MISSING
            columns[name] = pa.array(np.exp(1 + number % 5 + 1.5 * level).astype(np.int64), mask=missing)
            logits += slopes[number] * level
        for number, (name, size) in enumerate(zip(CRITEO_SPARSE, CRITEO_TABLE_SIZES, strict=True)):
            ranks, missing = power_law_ranks(random, size, count), random.random(count) < _MISSING * (number % 3 == 2)
            columns[name] = _hex_ids(number, ranks, missing)
            known = np.where(missing, _PLANTED_IDS, np.minimum(ranks, _PLANTED_IDS))
            logits += effects[number, known] + (factor_sum * factors[number, known]).sum(1)
            factor_sum += factors[number, known]
        yield pa.table({"label": (random.logistic(size=count) < logits).astype(np.int8), **columns})
