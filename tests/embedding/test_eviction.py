"""What the stores' state machine does not reach: large tables, ageing, and refusals."""

import numpy as np
import pytest

import one_embedding as flow
from one_embedding import cli
from one_embedding.store import rows
from tests.support import AVAILABLE_MAIN_STORES, assert_equal, contents, floats, ids, oe, read, step


@pytest.mark.parametrize("policy", ["lru", "lfu"])
def test_a_scan_in_many_batches_takes_exactly_the_least(policy, make_table, monkeypatch, rng):
    monkeypatch.setattr(rows, "BATCH_BYTES", 4000)
    table = make_table(1)
    optimizer = flow.optim.SGD(table.parameters())
    for _ in range(30):
        step(table, optimizer, rng.zipf(1.1, 300) * rng.choice([-1, 1], 300))
    keys, _, (last, count) = *contents(table)[:2], contents(table).usage.T
    assert table.evict(len(keys) - 777, policy) == 777
    assert_equal(contents(table).keys, np.sort(keys[np.lexsort((keys, last, count * (policy == "lfu")))[777:]]))


@pytest.mark.parametrize("policy", ["lru", "lfu"])
def test_a_standing_limit_evicts_as_a_call_after_each_step_would(policy, make_table, monkeypatch, rng):
    monkeypatch.setattr(rows, "BATCH_BYTES", 2000)
    table, twin = make_table(1, max_rows=400, max_age=7, eviction_policy=policy), make_table(1)
    for _ in range(40):
        stored = contents(twin)
        stalest = stored.keys[np.argsort(stored.usage[:, 0])[:20]]  # which this step rescues
        keys = np.r_[stalest, rng.integers(-600, 600, rng.choice([5, 100, 700], p=[0.4, 0.5, 0.1]))]
        for each in (table, twin):
            step(each, flow.optim.SGD(each.parameters()), keys)
        twin.evict(380 if twin.num_rows() > 400 else None, policy, max_age=7)
        assert_equal(contents(table).keys, contents(twin).keys)


def test_a_standing_age_is_enforced_within_an_eighth(make_table):
    table = make_table(max_age=40)
    optimizer, sizes = flow.optim.SGD(table.parameters()), []
    for key in range(120):
        step(table, optimizer, [key])
        sizes.append(table.num_rows())
    assert (min(sizes[50:]), max(sizes)) == (41, 45)


@pytest.mark.parametrize("store", AVAILABLE_MAIN_STORES)
def test_a_row_that_is_erased_before_the_step_starts_afresh(store, make_table, device):
    table, fresh = make_table(store=store), make_table(store=store)
    optimizer = flow.optim.Adagrad(table.parameters(), lr=0.1)
    step(table, optimizer, [1, 2, 3])
    table(ids([1, 3])).backward(floats(np.ones((2, 4))))
    assert table.erase(ids([1, 2, 9])) == 2
    optimizer.step()
    step(fresh, flow.optim.Adagrad(fresh.parameters(), lr=0.1), [1], np.ones((1, 4)))
    assert_equal(read(table, [1, 2]), read(fresh, [1, 2]))
    assert contents(table).usage.tolist() == [[2, 1], [2, 2]]


def test_ids_are_erased_by_table_where_tables_have_their_own(make_table):
    table = make_table(tables=[oe.make_table_options(oe.make_constant_initializer(0))] * 2, key_space="per_table")
    step(table, flow.optim.SGD(table.parameters()), [[5, 5]])
    assert (table.erase(ids([5]), ids([1])), (read(table, [[5, 5]]) != 0).all(2).tolist()) == (1, [[True, False]])


def test_counters_age_so_that_new_ids_stay_out(make_table):
    table = make_table(1, admit_after=2, admission_mb=1)
    optimizer, size = flow.optim.SGD(table.parameters()), 5000
    for number in range(400):  # two million ids, each met once, where a million counters would long be full
        before = table.num_rows()
        step(table, optimizer, np.arange(number * size, (number + 1) * size))
    assert table.num_rows() - before < 0.05 * size
    step(table, optimizer, [-1]), step(table, optimizer, [-1])
    assert -1 in contents(table).keys


@pytest.mark.parametrize(("crowd", "is_admitted"), [(1, True), (120_000, False)])
def test_a_count_is_forgotten_only_in_a_crowd(crowd, is_admitted, make_table, device):
    table = make_table(1, admit_after=2, admission_mb=1).to(device)
    optimizer = flow.optim.SGD(table.parameters())
    for keys in [[-1], np.arange(crowd), *[[0]] * 6, [-1]]:
        step(table, optimizer, keys)
    assert (-1 in contents(table).keys) == is_admitted


@pytest.mark.parametrize(
    "options",
    [
        {"max_rows": 0},
        {"max_rows": 1.5},
        {"max_age": -1},
        {"max_age": 0},
        {"eviction_policy": "fifo"},
        {"row_dtype": flow.int8},
    ],
)
def test_a_senseless_limit_is_refused_when_the_table_is_made(options, make_table):
    with pytest.raises(ValueError, match=next(iter(options)).removeprefix("eviction_")):
        make_table(**options)


def test_evict_needs_a_limit(make_table):
    with pytest.raises(ValueError, match="give max_rows"):
        make_table().evict()


@pytest.mark.parametrize("store", AVAILABLE_MAIN_STORES)
def test_compaction_removes_an_erased_rows_bytes(store, make_table, tmp_path):
    table, key = make_table(1, tmp_path / "table", store=store), 0x1122334455667788
    step(table, flow.optim.SGD(table.parameters()), [key, *range(100)])
    table.save_snapshot("before")
    table.erase(ids([key]))
    table.save_snapshot("after")
    table.delete_snapshot("before")
    table.close()
    cli.app(["table", "compact", str(tmp_path / "table")], standalone_mode=False)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "table").rglob("*") if path.is_file())
    assert (99).to_bytes(8, "little") in stored and key.to_bytes(8, "little") not in stored
