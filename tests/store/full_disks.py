"""Training through full disks, beside a twin in memory that meets none. It runs on any number of ranks."""

import contextlib
from unittest import mock

import numpy as np

import one_embedding as flow
from one_embedding.store.tiers import rocks
from tests.support import assert_equal, assert_same_rows, contents, floats, ids, new_table, read

from .disk import no_room

RANK, SIZE = flow.env.get_rank(), flow.env.get_world_size()
KEYS = range(600)
LIMITS = {
    "no limit": {},
    "max_rows": {"max_rows": 300},
    "max_age": {"max_age": 2},
    "both, 16 bits": {"max_rows": 200, "max_age": 3, "eviction_policy": "lfu", "row_dtype": flow.bfloat16},
    "admission": {"max_rows": 150, "admit_after": 2, "admission_mb": 1},
}


class Run:
    def __init__(self, tables):
        self.tables, self.dense = tables, flow.nn.Parameter(floats([1, 2, 3, 4]))
        self.optimizer = flow.optim.Adam([self.dense, *(table.shadow for table in tables)], lr=0.1)

    def backward(self, keys):
        self.optimizer.zero_grad()
        sum((table(ids(keys)) * self.dense + 1).square().sum() for table in self.tables).backward()

    def state(self):
        """Return all that can be seen without writing."""
        seen = [self.dense.numpy().copy(), self.optimizer.state["step"]]
        for table in self.tables:
            seen += [read(table, KEYS), table.num_rows(), table.stats()["step"]]
        return seen


def assert_alike(run, twin):
    for found, expected in zip(run.state(), twin.state(), strict=True):
        assert_equal(found, expected)


def train_through_full_disks(folder, stores, options):
    """Fill the last rank's disk during most steps, and return the numbers of those that raised."""
    random, failed = np.random.default_rng(RANK), []
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(rocks, "_BUFFER_BYTES", 1000))

        def opened(name, store):
            return stack.enter_context(new_table(folder / name, store=store, **options))

        run = Run([opened(f"table-{number}", store) for number, store in enumerate(stores)])
        twin = Run([opened(f"twin-{number}", "device_mem") for number in range(len(stores))])
        for number in range(12):
            keys = random.integers(0, len(KEYS), 200)
            run.backward(keys), twin.backward(keys)
            try:
                with no_room() if number % 4 and RANK == SIZE - 1 else contextlib.nullcontext():
                    run.optimizer.step()
            except OSError as error:
                assert "File too large" in str(error)
                failed.append(number)
                assert_alike(run, twin)
                if number % 2 and "admit_after" not in options:  # as a closure would. Admission would count again.
                    run.backward(keys)
                run.optimizer.step()
            twin.optimizer.step()
            assert_alike(run, twin)
            for table, other in zip(run.tables, twin.tables, strict=True):
                if number % 3 == 2:
                    assert table.erase(ids(keys[:30])) == other.erase(ids(keys[:30]))
                if number in (5, 11):
                    assert_same_rows(contents(table), contents(other))
    return failed
