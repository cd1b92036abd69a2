"""Every store and engine, in step with a dict. Each store must have exactly the dict's bits."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import one_embedding as flow
from one_embedding.store.tiers import chain, log, rocks
from tests.support import (
    AVAILABLE_STORES,
    EDGE_KEYS,
    assert_equal,
    assert_same_rows,
    by_name,
    contents,
    floats,
    ids,
    new_table,
    oe,
    read,
    step,
)

DIM, FIRST = 3, np.float32(0.25)
RATE, MOMENTUM = np.float32(0.125), np.float32(0.5)  # powers of two, so that the dict's arithmetic is the kernel's
ALL_KEYS = [*EDGE_KEYS, *range(2, 120)]
batches = st.one_of(
    st.lists(st.sampled_from(ALL_KEYS), max_size=20),
    st.builds(lambda start, size: ALL_KEYS[start : start + size], st.integers(0, 100), st.integers(20, 120)),
)
names = st.sampled_from(["a", "b"])


class Tables(RuleBasedStateMachine):
    admit_after, max_rows, max_age, policy = 1, None, None, "lru"

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.paths = [self.folder / str(number) for number in range(len(AVAILABLE_STORES))]
        self.saved, self.held = {}, None
        self.open()

    def open(self):
        constant = oe.make_constant_initializer(0.25)
        places = zip(self.paths, AVAILABLE_STORES, strict=True)
        options = {"max_rows": self.max_rows, "max_age": self.max_age, "eviction_policy": self.policy}
        options |= {"admit_after": self.admit_after, "admission_mb": 1, "default_initializer": constant}
        self.tables = [new_table(path, DIM, store=store, **options) for path, store in places]
        self.rows, self.seen, self.steps, self.has_momentum = {}, Counter(), 0, False

    def teardown(self):
        for table in self.tables:
            table.close()
        shutil.rmtree(self.folder)

    def row(self, key):
        """Weights, momentum, last step and count."""
        return self.rows.get(key, (np.full(DIM, FIRST), np.zeros(DIM, np.float32), 0, 0))

    def weights(self, keys):
        return np.reshape([self.row(key)[0] for key in keys], (-1, DIM))

    @rule(keys=batches)
    def look_up(self, keys):
        for table in self.tables:
            assert_equal(read(table, keys), self.weights(keys))

    @rule(keys=batches)
    def prefetch(self, keys):
        for table in self.tables:
            table.prefetch(ids(keys))

    @rule(
        lookups=st.lists(batches, min_size=1, max_size=2),
        meanwhile=batches,
        momentum=st.booleans(),
        seed=st.integers(0, 9),
    )
    def step(self, lookups, meanwhile, momentum, seed):
        random, sums = np.random.default_rng(seed), {}
        gradients = [np.float32(random.integers(-8, 9, (len(keys), DIM))) for keys in lookups]
        self.has_momentum |= momentum
        for table in self.tables:
            for keys, gradient in zip(lookups, gradients, strict=True):
                rows = table(ids(keys))
                assert_equal(rows.numpy(), self.weights(keys))
                rows.backward(floats(gradient))
            table.prefetch(ids(meanwhile))
            flow.optim.SGD(table.parameters(), float(RATE), float(MOMENTUM) * self.has_momentum).step()
        for keys, gradient in zip(lookups, gradients, strict=True):
            for key, part in zip(keys, gradient, strict=True):
                sums[key] = sums.get(key, 0) + part
        self.steps += 1
        self.seen.update(key for keys in lookups for key in keys)
        for key, total in sums.items():
            if self.seen[key] < self.admit_after:
                continue
            weights, velocity, _, count = self.row(key)
            velocity = MOMENTUM * velocity + total
            self.rows[key] = weights - RATE * velocity, velocity * self.has_momentum, self.steps, count + 1
        is_full = self.max_rows is not None and len(self.rows) > self.max_rows
        self.forget(self.max_rows - self.max_rows // 20 if is_full else None, self.policy, self.max_age)

    def forget(self, max_rows, policy, max_age):
        def worth(key):
            return self.rows[key][3] * (policy == "lfu"), self.rows[key][2], key

        young = [key for key, row in self.rows.items() if max_age is None or self.steps - row[2] <= max_age]
        before, self.rows = (
            len(self.rows),
            {key: self.rows[key] for key in sorted(young, key=worth, reverse=True)[:max_rows]},
        )
        return before - len(self.rows)

    @rule(keys=batches)
    def erase(self, keys):
        erased = sum(self.rows.pop(key, None) is not None for key in keys)
        assert [table.erase(ids(keys)) for table in self.tables] == [erased] * len(self.tables)

    @rule(max_rows=st.integers(0, 100), policy=st.sampled_from(["lru", "lfu"]), max_age=st.none() | st.integers(0, 4))
    def evict(self, max_rows, policy, max_age):
        evicted = self.forget(max_rows, policy, max_age)
        assert [table.evict(max_rows, policy, max_age) for table in self.tables] == [evicted] * len(self.tables)

    def state(self):
        return dict(self.rows), self.seen.copy(), self.steps, self.has_momentum

    def become(self, state):
        self.rows, self.seen, self.steps, self.has_momentum = dict(state[0]), state[1].copy(), *state[2:]

    def forget_optimizers(self):
        for table in self.tables:
            flow.optim.SGD(table.parameters(), momentum=0.5)  # the widest state, which any snapshot here suits

    @rule(name=names)
    def save(self, name):
        for table in self.tables:
            table.save_snapshot(name)
        self.saved[name] = self.state()

    @precondition(lambda self: self.saved)
    @rule(data=st.data(), delete=st.booleans())
    def load(self, data, delete):
        name = data.draw(st.sampled_from(sorted(self.saved)))
        self.forget_optimizers()
        for table in self.tables:
            table.load_snapshot(name)
            if delete:
                table.delete_snapshot(name)
        self.become(self.saved.pop(name) if delete else self.saved[name])

    @rule(shift=st.integers(0, len(AVAILABLE_STORES) - 1))
    def reopen_on_another_stores_path(self, shift):
        for table in self.tables:
            table.close()
        self.paths = self.paths[shift:] + self.paths[:shift]
        self.open()

    @rule(number=st.integers(0, len(AVAILABLE_STORES) - 1))
    def hold_a_state_dict(self, number):
        self.held = self.tables[number].state_dict(), self.state()

    @precondition(lambda self: self.held)
    @rule()
    def load_the_state_dict(self):
        self.forget_optimizers()
        for table in self.tables:
            table.load_state_dict(self.held[0])
        self.become(self.held[1])

    @rule()
    def compare_everything(self):
        expected = [self.rows[key] for key in sorted(self.rows)]
        for table in self.tables:
            rows = contents(table)
            assert rows.keys.tolist() == sorted(self.rows)
            assert rows.values.tolist() == [[*row[0], *(row[1] if self.has_momentum else ())] for row in expected]
            assert rows.usage.tolist() == [list(row[2:]) for row in expected]

    @invariant()
    def counts_agree(self):
        for table in self.tables:
            assert (table.num_rows(), table.list_snapshots()) == (len(self.rows), sorted(self.saved))


class BoundedTables(Tables):
    admit_after, max_rows, max_age, policy = 2, 60, 5, "lfu"


@pytest.fixture
def small_files(monkeypatch):
    """Shrink the limits, so that files roll over, merge and compact within a few steps."""
    monkeypatch.setattr(log, "_MIN_FILE_BYTES", 1000)
    monkeypatch.setattr(log, "_FILES_PER_TABLE", 2)
    monkeypatch.setattr(log, "_MAX_FILES", 6)
    monkeypatch.setattr(log, "_MIN_ERASED_KEYS", 5)
    monkeypatch.setattr(rocks, "_BUFFER_BYTES", 1000)
    monkeypatch.setattr(rocks, "_MIN_JOURNAL_ENTRIES", 100)
    monkeypatch.setattr(chain, "_MAX_INCREMENTS", 2)


@pytest.mark.parametrize("machine", [Tables, BoundedTables])
def test_all_stores_agree_with_a_dict(machine, small_files, device, rounds):
    examples = rounds(15, long=100) if device == "cpu" else rounds(4, long=12)
    run_state_machine_as_test(machine, settings=settings(max_examples=examples, stateful_step_count=40))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("optim.Adagrad", "optim.AdamW", "Ftrl", "SmartDecayAdam")),
        ("RowWiseAdagrad", {"row_dtype": flow.bfloat16, "max_rows": 70}),
        ("SmartDecayAdam", {"row_dtype": flow.float16, "max_age": 9, "admit_after": 2, "admission_mb": 1}),
    ],
)
@pytest.mark.deterministic
def test_all_stores_give_the_same_bits_while_prefetching(name, options, small_files, device, make_table, rng, rounds):
    steps = rounds(50, long=300) if device == "cpu" else rounds(15, long=50)
    keys, results = rng.zipf(1.2, (steps, 40)) % 400, []
    for store in AVAILABLE_STORES:
        table = make_table(3 if options else 2, store=store, **options)
        optimizer = by_name(name)(table.parameters(), lr=0.1)
        for number, batch in enumerate(keys):
            table.prefetch(ids(keys[number + 1 : number + 3]))
            step(table, optimizer, batch)
            if options and number % 7 == len(store) % 7:  # at other steps for other stores
                table.save_snapshot("midway"), table.load_snapshot("midway")
        results.append(contents(table))
        assert_same_rows(results[-1], results[0])
