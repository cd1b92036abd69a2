"""The processes that work on one job, and the calls that they make together.

All ranks of a group make the same calls in the same order. `call` names the step, so that ranks that have drifted
apart raise and do not hang. `Group` itself is one process, for which every call is trivial. `MpiGroup` overrides the
first seven calls, and the rest are built on those.
"""

import contextlib
import itertools
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..kernels.arrays import Array, device_type, namespace

T = TypeVar("T")


def portable(error: Exception) -> Exception:
    """Return a copy of an exception that survives a pickle."""
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:  # its class cannot be made again from its arguments
        return RuntimeError(repr(error))


def describe(call: str, array: Array, shape: Sequence[int]) -> str:
    return f"{call} of {array.dtype} {tuple(shape)} on {device_type(array)}"


def _parts(array: Array, counts: Sequence[int]) -> dict[int, Array]:
    edges = itertools.pairwise([0, *itertools.accumulate(counts)])
    return {rank: array[start:stop] for rank, (start, stop) in enumerate(edges)}


class Group:
    rank, size = 0, 1

    @property
    def peers(self) -> list[int]:
        return [rank for rank in range(self.size) if rank != self.rank]

    def exchange_counts(self, call: str, counts: Sequence[int] | np.ndarray | int = 0) -> list[int]:
        """Wait for all ranks. Give each one a number, or all the same one, and return what each gives."""
        return np.full(1, counts, np.int64).tolist()

    def all_gather_object(self, call: str, value: T) -> list[T]:
        """Return every rank's value."""
        return [value]

    def exchange(self, sends: Mapping[int, Array], receives: Mapping[int, Array], like: Array) -> None:
        """Move contiguous arrays on the device of `like`, once `exchange_counts` has met. A rank may name itself."""
        if self.rank in sends:
            receives[self.rank][...] = sends[self.rank]

    def all_reduce(self, call: str, array: Array, operation: str = "SUM") -> None:
        """Replace a contiguous array with its "SUM" or its "MAX" over the ranks."""

    def start_sum(self, array: Array) -> Callable[[bool], None]:
        """Begin `all_reduce`, once the ranks have met. Return what moves it on, or if given True waits for its end."""
        return lambda must_end: None

    def send_object(self, value: Any, rank: int) -> None:
        """Start a value on its way to another rank's `receive_object`. The other ranks take no part."""
        raise ValueError(f"There is no other rank to send to, such as {rank}.")

    def receive_object(self, rank: int) -> Any:
        raise ValueError(f"There is no other rank to receive from, such as {rank}.")

    def all_to_all(self, rows: Array, sent: Sequence[int], received: Sequence[int]) -> Array:
        """Send each rank its run of the rows, by exchanged counts, and return those that arrive, in order of rank."""
        out = namespace(rows).empty((sum(received), *rows.shape[1:]), rows.dtype)
        self.exchange(_parts(namespace(rows).ascontiguousarray(rows), sent), _parts(out, received), rows)
        return out

    def all_gather(self, call: str, rows: Array) -> Array:
        """Join every rank's rows, of which each may have any number."""
        counts, xp = self.exchange_counts(describe(call, rows, rows.shape[1:]), len(rows)), namespace(rows)
        out = xp.empty((sum(counts), *rows.shape[1:]), rows.dtype)
        self.exchange(dict.fromkeys(range(self.size), xp.ascontiguousarray(rows)), _parts(out, counts), rows)
        return out

    def broadcast(self, call: str, array: Array, source: int) -> Array:
        """Return a copy of one rank's array. The others' arrays give the shape and the dtype."""
        self.exchange_counts(describe(f"{call} from rank {source}", array, array.shape))
        out = array.copy(order="C")
        if source == self.rank:
            self.exchange(dict.fromkeys(self.peers, out), {}, array)
        else:
            self.exchange({}, {source: out}, array)
        return out

    @contextlib.contextmanager
    def together(self, call: str) -> Iterator[None]:
        """Run a block that has no collectives, and wait for all ranks. If it raised on any, raise that on all."""
        try:
            yield
        except Exception as error:
            self.all_gather_object(call, portable(error) if self.size > 1 else None)
            raise
        failures: list[Exception | None] = self.all_gather_object(call, None)
        for rank, failure in enumerate(failures):
            if failure is not None:
                failure.add_note(f"This happened on rank {rank}.")
                raise failure

    def on_one_rank(self, call: str, work: Callable[[], T], rank: int = 0) -> T:
        """Have one rank do the work, and give all ranks its result or its error."""
        with self.together(call):
            result: Any = work() if rank == self.rank else None
        return self.all_gather_object(call, result)[rank]

    def first_rank_first(self, call: str, work: Callable[[], object]) -> None:
        """For tidying folders that may be shared or not: the others see only what the first rank could not reach."""
        for is_own_turn in (self.rank == 0, self.rank > 0):
            with self.together(call):
                if is_own_turn:
                    work()

    def check_same(self, subject: str, settings: Mapping[str, Any]) -> None:
        """Refuse to go on unless all ranks have these settings."""
        first, *others = self.all_gather_object(f"comparing {subject}", dict(settings))
        for rank, own in enumerate(others, 1):
            for name in {**first, **own}:
                if first.get(name) != own.get(name):
                    raise ValueError(
                        f"The ranks differ in {subject}: {name} is {first.get(name)!r:.200} on rank 0, "
                        f"but {own.get(name)!r:.200} on rank {rank}. Start all with the same settings."
                    )


ALONE = Group()
