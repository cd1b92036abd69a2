"""Collections of samples."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ..._tensor import Tensor
from ...core.generator import Generator, default_generator, numbers
from ...store.errors import OptionError

T = TypeVar("T", covariant=True)


class Dataset(Generic[T]):
    """Samples by index. Define `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> T:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__().")

    def __add__(self, other: Any) -> "Dataset[T]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T]):
    """A stream of samples. Define `__iter__`. Each worker runs all of it, unless it asks `get_worker_info`."""

    def __iter__(self) -> Iterator[T]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__().")

    def __add__(self, other: Any) -> Dataset[T]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if len(set(map(len, tensors))) != 1:
            raise OptionError(f"TensorDataset: expected tensors of one length, but got {list(map(len, tensors))}.")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class ConcatDataset(Dataset[T]):
    """Datasets end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(isinstance(dataset, IterableDataset) for dataset in self.datasets):
            raise OptionError("ConcatDataset takes at least one dataset, and no streams. For those, use ChainDataset.")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> T:
        position = range(len(self))[index]
        part = bisect.bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T]):
    """Streams end to end."""

    def __init__(self, datasets: Iterable[Iterable[T]]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[T]:
        return itertools.chain.from_iterable(self.datasets)


class Subset(Dataset[T]):
    """The samples at some indices."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T:
        return self.dataset[[self.indices[one] for one in index] if isinstance(index, list) else self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(
    dataset: Any, lengths: Sequence[int], generator: Generator | None = default_generator
) -> list[Subset[Any]]:
    """Deal a dataset out at random, into subsets of these lengths."""
    if sum(lengths) != len(dataset) or min(lengths) < 0:
        raise ValueError(f"random_split: the lengths {list(lengths)} do not add up to the dataset's {len(dataset)}.")
    order = numbers(generator).permutation(len(dataset))
    return [Subset(dataset, part.tolist()) for part in np.split(order, np.cumsum(lengths)[:-1])]
