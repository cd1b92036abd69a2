"""Sharing a dataset out among ranks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.generator import Generator, numbers
from ...transport.world import WORLD
from .sampler import Sampler

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """One rank's share of the indices. To make shares equal, a few repeat, or with `drop_last` are left out."""

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas, self.rank = (
            WORLD.size if num_replicas is None else num_replicas,
            WORLD.rank if rank is None else rank,
        )
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"DistributedSampler: {self.rank} is not one of {self.num_replicas} ranks.")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        per_rank, rest = divmod(len(dataset), self.num_replicas)
        self.num_samples = per_rank + 1 if rest and not drop_last else per_rank
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose another shuffle, the same on every rank."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        size = len(self.dataset)
        order = (
            numbers(Generator().manual_seed(self.seed + self.epoch)).permutation(size)
            if self.shuffle
            else np.arange(size)
        )
        return iter(np.resize(order, self.total_size)[self.rank :: self.num_replicas].tolist())

    def __len__(self) -> int:
        return self.num_samples
