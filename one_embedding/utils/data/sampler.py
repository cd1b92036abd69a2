"""Orders in which to read a dataset."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ...core.generator import Generator, numbers

T = TypeVar("T", covariant=True)


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, but got {value!r}.")
    return int(value)


def in_batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while len(batch := list(itertools.islice(rest, size))) >= (size if drop_last else 1):
        yield batch


class Sampler(Generic[T]):
    """Yields indices. Define `__iter__`, and if you can `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__().")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a new random order on each pass: `num_samples` of them, by default as many as there are."""

    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        check_count("The number of samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        """The length of a pass."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        stream, size = numbers(self.generator), len(self.data_source)
        if self.replacement:
            return iter(stream.integers(size, size=len(self)).tolist())
        return iter(np.concatenate([stream.permutation(size) for _ in range(0, len(self), size)])[: len(self)].tolist())

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The listed indices, in a new random order on each pass."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        return map(self.indices.__getitem__, numbers(self.generator).permutation(len(self)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, in lists. `drop_last` leaves out a short last one."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, check_count("batch_size", batch_size), drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        full_batches, rest = divmod(len(self.sampler), self.batch_size)
        return full_batches + 1 if rest and not self.drop_last else full_batches
