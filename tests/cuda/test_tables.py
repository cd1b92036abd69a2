import numpy as np
import pytest

import one_embedding as flow
from benchmarks.dlrm import Model
from tests.support import (
    MAIN_STORES,
    assert_close,
    assert_equal,
    assert_same_rows,
    by_name,
    contents,
    floats,
    ids,
    oe,
    read,
    step,
)

from .emulation import stand_in, streams

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda")]
emulated_only = pytest.mark.skipif(flow.cuda.is_available(), reason="it needs the stand-in's accounts")


@emulated_only
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"key_space": "per_table", "padding_idx": 0, "admit_after": 2, "admission_mb": 1}]
)
def test_a_steady_step_never_waits(options, deterministic, make_table, rng, rounds):
    flow.use_deterministic_algorithms(deterministic)
    model = Model(make_table(8, tables=[{}] * 3, **options), 2, 3).to("cuda")
    optimizer = flow.optim.Adam(model.parameters())

    def train(steps):
        for _ in range(steps):
            keys, labels = ids(rng.zipf(1.5, (16, 3)) % 5000), floats(rng.integers(0, 2, 16))
            again = model.embedding(keys[:, 0], ids([1])) + model.embedding.pooled(keys[:, 0], ids(range(17)))
            logits = model(floats(rng.random((16, 2))), keys) + again.sum(1)
            flow.nn.BCEWithLogitsLoss()(logits, labels).backward()
            flow.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    step(model.embedding, optimizer, [*range(300)] * 2)  # from here on, new keys find room
    train(3)
    rows, before = model.embedding.num_rows(), streams.waits.count
    train(rounds(8, long=20))
    assert streams.waits.count == before
    assert model.embedding.num_rows() > rows
    assert streams.waits.count > before


@pytest.mark.parametrize("store", MAIN_STORES)
def test_a_table_moves_between_devices_with_its_state(store, make_table, rng):
    moving, staying = make_table(store=store), make_table().to("cpu")
    optimizers = [flow.optim.Adam(table.parameters(), lr=0.1) for table in (moving, staying)]
    for device in ("cuda", "cpu", "cuda"):
        before, keys = contents(moving), rng.integers(0, 300, 200)
        assert_same_rows(contents(moving.to(device)), before)
        for table, optimizer in zip((moving, staying), optimizers, strict=True):
            table(flow.tensor(keys).to(table.shadow.device)).square().sum().backward()
            optimizer.step()
    assert_close(contents(moving).values, contents(staying).values)


def test_snapshots_cross_between_devices(make_table, tmp_path):
    table = make_table(path=tmp_path)
    step(table, flow.optim.Adagrad(table.parameters()), range(100))
    expected = contents(table)
    for device in ("cpu", "cuda"):
        table.save_snapshot("saved")
        table.close()
        table = make_table(path=tmp_path).to(device)
        table.load_snapshot("saved")
        assert_same_rows(contents(table), expected)


@pytest.mark.deterministic
def test_deterministic_mode_repeats_its_bits_with_very_hot_ids(make_table, rng):
    keys, gradient, results = rng.zipf(1.5, 3000) % 50, rng.standard_normal((3000, 8)), []
    for store in ("device_mem", "device_mem", "cached_host_mem", "log"):
        table = make_table(8, store=store)
        step(table, flow.optim.SGD(table.parameters(), lr=1), keys, gradient)
        results.append(contents(table))
        assert_same_rows(results[-1], results[0])


def test_a_bad_id_spoils_only_its_own_lookup_and_is_raised_once(make_table):
    table = make_table(1, tables=[oe.make_table(oe.make_constant_initializer(value)) for value in (0, 1)])
    optimizer = flow.optim.SGD(table.parameters(), lr=1)
    for keys, table_ids in (([1, 2], [0, 255]), ([3], [2**40]), ([4], [0])):
        table(ids(keys), ids(table_ids)).sum().backward()
        optimizer.step()
    with pytest.raises(ValueError, match="table_ids holds 255"):
        flow.cuda.synchronize()
    assert (contents(table).keys.tolist(), read(table, [4]).item()) == ([4], -1)


@emulated_only
def test_running_out_of_memory_names_the_cached_stores_and_keeps_the_table(make_table, monkeypatch):
    table = make_table(32)
    optimizer = flow.optim.SGD(table.parameters(), lr=1)
    step(table, optimizer, range(10))
    before = contents(table)
    table(ids(range(500))).sum().backward()
    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="make_cached_ssd_store_options"):
        patch.setattr(stand_in.memory, "limit", stand_in.memory.used + 50_000)
        optimizer.step()
    assert_same_rows(contents(table), before)
    optimizer.step()
    assert table.num_rows() == 500
    assert_equal(read(table, range(10)), before.values - 1)


def test_a_table_with_gradients_stays_where_it_is(make_table):
    table = make_table()
    table(ids([1])).sum().backward()
    with pytest.raises(RuntimeError, match="zero_grad"):
        table.to("cpu")
    with pytest.raises(RuntimeError, match="one device"):
        table(flow.tensor(np.array([1])))
    assert table.shadow.is_cuda


def array_sizes(table):
    store = table._table._store
    return [len(column.array) for column in (store._keys, store._values, store._usage)], store._index.nbytes


def with_capacity(rows):
    return lambda path: oe.make_device_mem_store_options(path, rows)


@emulated_only
@pytest.mark.parametrize(("name", "fields"), [("SGD", 1), ("Adam", 3)])
def test_a_true_capacity_prevents_a_second_copy(name, fields, make_table, monkeypatch):
    flow.use_deterministic_algorithms(False)
    table, sizes = make_table(32, store=with_capacity(2000)), []
    optimizer = getattr(flow.optim, name)(table.parameters(), lr=0.1)
    monkeypatch.setattr(stand_in.memory, "limit", stand_in.memory.used + 1.9 * 2000 * 32 * 4 * fields)
    for start in [*range(0, 2000, 40), 0, 1000, 1960]:
        step(table, optimizer, range(start, start + 40))
        sizes.append(array_sizes(table))
    assert sizes[6][0] == [2000] * 3
    assert all(size == sizes[6] for size in sizes[6:])
    assert table.num_rows() == 2000


@emulated_only
def test_a_full_table_waits_once_a_step_and_grows_only_for_a_new_key(make_table):
    flow.use_deterministic_algorithms(False)
    table = make_table(store=with_capacity(100))
    optimizer = flow.optim.SGD(table.parameters(), lr=1)
    for _ in range(3):
        before = streams.waits.count
        step(table, optimizer, [*range(100)] * 3)
    assert streams.waits.count == before + 1
    assert array_sizes(table)[0] == [100] * 3
    step(table, optimizer, [5, 100])
    assert table.num_rows() == 101
    assert contents(table).usage[[4, 5, 100], 1].tolist() == [3, 4, 1]


def test_loading_and_widening_keep_to_a_true_capacity(make_table):
    table = make_table(store=with_capacity(300))
    for keys in (range(300), range(20)):  # so that the second snapshot holds some keys twice
        step(table, flow.optim.SGD(table.parameters(), lr=1), keys)
        table.save_snapshot("saved")
    table.load_snapshot("saved")
    assert array_sizes(table)[0] == [300] * 3
    table.erase(ids(range(100)))
    step(table, flow.optim.Adam(table.parameters()), [200])
    assert array_sizes(table)[0] == [300] * 3


@emulated_only
@pytest.mark.parametrize("name", ["optim.SGD", "optim.Adam", "one_embedding.RowWiseAdagrad"])
@pytest.mark.parametrize(("capacity", "most"), [(1000, 12), (6000, 10)], ids=["little room", "much room"])
def test_a_steady_lookup_step_queues_little(name, capacity, most, make_table, rng):
    """Where room is short, a copy and an event tell the host how many rows there are."""
    flow.use_deterministic_algorithms(False)
    table = make_table(8, store=with_capacity(capacity))
    optimizer, gradient = by_name(name)(table.parameters()), floats(rng.random((200, 8)))
    for number in range(9):
        keys, before = ids(rng.integers(0, 150, 200)), streams.waits.count
        with streams.counting() as queued:
            table(keys).backward(gradient)
            optimizer.step()
            if number % 2:
                optimizer.zero_grad(set_to_none=True)
        if number > 0:
            assert queued.total() <= most, queued
            assert "reduce_gradients" not in queued
            assert streams.waits.count == before
