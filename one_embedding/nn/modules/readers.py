"""Batches from files of binary records."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from ..._io.files import PathLike
from ..._tensor import Tensor
from ...core import dtypes
from ...core.generator import numbers
from ...core.placements import Placement, Sbp
from ...kernels import capture
from ...ops.common import Ints, listed
from ...ops.creation import tensor
from ...store.errors import OptionError
from .layer import Layer

__all__ = ["RawReader"]


def _records(path: PathLike, record: np.dtype) -> np.ndarray:
    size = os.path.getsize(path)
    if not size or size % record.itemsize:
        raise ValueError(f"{path} has {size:,} bytes, which is no whole number of records of {record.itemsize:,}.")
    return np.memmap(path, record, "r")


class RawReader(Layer):
    """Each call gives the next `batch_size` records of this shape and dtype, and goes round the files for ever.

    Blocks of `shuffle_block_size` records, by default a batch, come in a new order in each round. Readers with one
    seed and as many records keep in step, so labels and features may lie in files of their own.
    """

    def __init__(
        self, files: Sequence[PathLike], shape: Ints, dtype: dtypes.dtype, batch_size: int, random_shuffle: bool = True,
        shuffle_block_size: int = 0, random_seed: int | None = None, placement: Placement = None, sbp: Sbp = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if isinstance(files, str) or not files or batch_size < 1 or shuffle_block_size < 0:
            raise OptionError("RawReader takes a list of files, a positive batch size and a block size of at least 0.")
        self.shape, self.dtype, self.batch_size, self.random_shuffle = listed(shape), dtype, batch_size, random_shuffle
        self._files = [_records(path, np.dtype((dtype._numpy, self.shape))) for path in files]
        self._placement, self._sbp = placement, sbp
        seed = int(numbers(None).integers(2**63)) if random_seed is None else random_seed
        self._blocks = self._rounds(shuffle_block_size or batch_size, np.random.default_rng(seed))
        self._rest = self._files[0][:0]

    def _rounds(self, size: int, random: np.random.Generator) -> Iterator[np.ndarray]:
        edges = np.cumsum([0, *map(len, self._files)])
        starts = np.arange(0, edges[-1], size)
        while True:
            for start in random.permutation(starts) if self.random_shuffle else starts:
                for number in range(edges.searchsorted(start, "right") - 1, len(self._files)):
                    if edges[number] >= start + size:
                        break
                    yield self._files[number][max(start - edges[number], 0) : start + size - edges[number]]

    def forward(self) -> Tensor:
        capture.refuse("reads files")
        parts, wanted = [], self.batch_size
        while wanted:
            block = self._rest if len(self._rest) else next(self._blocks)
            parts.append(block[:wanted])
            self._rest, wanted = block[wanted:], wanted - len(parts[-1])
        return tensor(np.concatenate(parts), placement=self._placement, sbp=self._sbp)
