"""Steps that succeed on all ranks, or raise on all of them."""

import contextlib
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from .mpi import share
from .world import RANK, WORLD_SIZE

T = TypeVar("T")


def portable(error: Exception) -> Exception:
    """Return a copy of an exception that survives a pickle."""
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:  # its class cannot be made again from its arguments
        return RuntimeError(repr(error))


@contextlib.contextmanager
def together(call: str) -> Iterator[None]:
    """Run a block that has no collectives, and wait for all ranks. If it raised on any, raise that on all."""
    try:
        yield
    except Exception as error:
        share(call, portable(error) if WORLD_SIZE > 1 else None)
        raise
    for rank, failure in enumerate(share(call, None)):
        if failure is not None:
            failure.add_note(f"This happened on rank {rank}.")
            raise failure


def on_one_rank(call: str, work: Callable[[], T], rank: int = 0) -> T:
    """Have one rank do the work, and give all ranks its result or its error."""
    with together(call):
        result: Any = work() if rank == RANK else None
    return share(call, result)[rank]


def first_rank_first(call: str, work: Callable[[], object]) -> None:
    """For tidying folders that may be shared or not: the others see only what the first rank could not reach."""
    for turn in (RANK == 0, RANK > 0):
        with together(call):
            if turn:
                work()


def check_same(subject: str, settings: Mapping[str, Any]) -> None:
    """Refuse to go on unless all ranks have these settings."""
    first, *others = share(f"comparing {subject}", dict(settings))
    for rank, own in enumerate(others, 1):
        for name in {**first, **own}:
            if first.get(name) != own.get(name):
                raise ValueError(
                    f"The ranks differ in {subject}: {name} is {first.get(name)!r:.200} on rank 0, "
                    f"but {own.get(name)!r:.200} on rank {rank}. Start all with the same settings."
                )
