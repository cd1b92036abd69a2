import warnings

import numpy as np
import pytest
import torch

import one_embedding as flow
from one_embedding.store.table.admission import Admission
from one_embedding.store.table.batch import KeyBatch
from tests.cuda.emulation import streams
from tests.support import (
    MAIN_STORES,
    assert_close,
    assert_equal,
    assert_same_rows,
    contents,
    floats,
    ids,
    oe,
    read,
    step,
)

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
@pytest.mark.parametrize("dim", [3, 20])
def test_bags_follow_torch(mode, weighted, dim, make_table, rng):
    table, keys, offsets = make_table(dim), rng.integers(0, 9, 30), [0, 0, 1, 12, 12, 30, 30]
    rows = torch.tensor(read(table, range(9)), requires_grad=True)
    twin_weights = torch.rand(30).requires_grad_() if weighted else None
    weights = floats(twin_weights.detach().numpy()).requires_grad_() if weighted else None
    found = table.pooled(ids(keys), ids(offsets, flow.int32), mode, weights)
    expected = torch.nn.functional.embedding_bag(
        torch.tensor(keys),
        rows,
        torch.tensor(offsets),
        mode=mode,
        per_sample_weights=twin_weights,
        include_last_offset=True,
    )
    assert_close(found.numpy(), expected.detach())
    found.sin().sum().backward()
    expected.sin().sum().backward()
    flow.optim.SGD(table.parameters(), lr=1).step()
    assert_close(read(table, range(9)), (rows - rows.grad).detach())
    if weighted:
        assert_close(weights.grad.numpy(), twin_weights.grad)


@pytest.mark.parametrize("weighted", [False, True])
def test_long_and_empty_bags_train_as_sums_of_a_plain_lookup(weighted, make_table, threads, rng):
    threads(2)
    offsets = np.r_[0, np.cumsum([0, 4096, 0, 0, 5000, *rng.integers(0, 9, 600), 0])]
    keys, bag_of = rng.zipf(1.2, offsets[-1]) % 300, np.arange(len(offsets) - 1).repeat(np.diff(offsets))
    # Whole numbers, so that sums are exact in any order.
    weights, gradient = rng.integers(-3, 4, len(keys)), rng.integers(-3, 4, (len(offsets) - 1, 20))
    table = make_table(20, padding_idx=2, default_initializer=oe.make_constant_initializer(1))
    scales, rows = (weights if weighted else 1) * (keys != 2), np.ones((300, 20))
    rows[2] = 0
    for _ in range(2):
        found, expected = (
            table.pooled(ids(keys), ids(offsets), weights=floats(weights) if weighted else None),
            0 * gradient,
        )
        np.add.at(expected, bag_of, np.int64(rows[keys] * scales[:, None]))
        assert_equal(found.numpy(), expected)
        found.backward(floats(gradient))
        flow.optim.SGD(table.parameters(), lr=1).step()
        np.subtract.at(rows, keys, gradient[bag_of] * scales[:, None])
    assert_equal(read(table, range(300)), rows)


def test_bags_belong_to_tables_in_turn_unless_told(make_table):
    table = make_table(1, tables=[oe.make_table(oe.make_constant_initializer(value)) for value in (1, 10)])
    keys, offsets = ids([1, 2, 3, 4]), ids([0, 2, 3, 4])
    for table_ids, expected in ((None, [2, 10, 1]), (ids([1, 0, 0]), [20, 1, 1]), (ids([0, 1, 1, 1]), [11, 10, 10])):
        assert table.pooled(keys, offsets, table_ids=table_ids)[:, 0].tolist() == expected
    assert table.pooled(ids([]), ids([0, 0]), "mean").tolist() == [[0]]
    assert table.pooled(ids([]), ids([0]), "mean").shape == (0, 1)


@pytest.mark.parametrize("key_type", [flow.int32, flow.int64])
@pytest.mark.parametrize("weighting", ["none", "constant", "trained"])
def test_a_mean_leaves_padding_out(weighting, key_type, make_table, rng):
    keys, offsets = np.array([5, 2, 2, 2, 2, 2, 1, 2, 3, 1, 4, 0]), [0, 4, 4, 6, 10, 12]
    table = make_table(3, padding_idx=2, key_type=key_type)
    rows = torch.tensor(read(table, range(6)), requires_grad=True)
    twin_weights = torch.tensor(np.float32(rng.uniform(1, 2, 12)), requires_grad=True)
    weights = None if weighting == "none" else floats(twin_weights.tolist()).requires_grad_(weighting == "trained")
    arguments = torch.tensor(keys), rows, torch.tensor(offsets)
    options = {"padding_idx": 2, "include_last_offset": True}
    if weights is None:
        expected = torch.nn.functional.embedding_bag(*arguments, mode="mean", **options)
    else:  # PyTorch has weights for sums only
        sums = torch.nn.functional.embedding_bag(*arguments, mode="sum", per_sample_weights=twin_weights, **options)
        expected = sums / torch.tensor([[1], [1], [1], [3], [2]])
    found = table.pooled(ids(keys, key_type), ids(offsets), "mean", weights)
    assert_close(found.numpy(), expected.detach())
    assert not found.numpy()[1:3].any()
    found.sin().sum().backward()
    expected.sin().sum().backward()
    flow.optim.SGD(table.parameters(), lr=1).step()
    assert_close(read(table, range(6)), (rows - rows.grad).detach())
    assert table.num_rows() == 5
    if weighting == "trained":
        assert_close(weights.grad.numpy(), twin_weights.grad)


ONE_AND_TEN = [oe.make_table(oe.make_constant_initializer(value)) for value in (1, 10)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("key_space", ["shared", "per_table"])
@pytest.mark.parametrize("size", [0, 1, 2, 3])
def test_bag_table_ids_is_for_bags_at_any_number_of_ids(size, key_space, make_table):
    table = make_table(1, tables=ONE_AND_TEN, key_space=key_space)
    found = table.pooled(ids(range(size)), ids([0, size, size]), bag_table_ids=ids([1, 0]))
    assert (found.tolist(), table.num_rows()) == ([[10 * size], [0]], 0)


def test_bad_bag_table_ids_are_refused(make_table):
    table, bags = make_table(1, tables=ONE_AND_TEN), (ids([1, 2, 3]), ids([0, 1, 3]))
    with pytest.raises(ValueError, match="not both"):
        table.pooled(*bags, table_ids=ids([0, 1]), bag_table_ids=ids([0, 1]))
    with pytest.raises(ValueError, match="each of the 2 bags"):
        table.pooled(*bags, bag_table_ids=ids([0, 1, 1]))
    for wrong in ([0, 1], floats([0, 1])):
        with pytest.raises(TypeError, match="integer tensor"):
            table.pooled(*bags, bag_table_ids=wrong)
    with pytest.raises(ValueError, match="holds 2"):
        table.pooled(*bags, bag_table_ids=ids([0, 2])).tolist()


@pytest.mark.parametrize(
    ("tables", "keys", "offsets", "table_ids", "expected", "warns"),
    [
        (ONE_AND_TEN, [1, 2], [0, 2, 2], [0, 1], [11, 0], True),
        (ONE_AND_TEN, [1, 2], [0, 1, 2], [0, 1], [1, 10], False),  # one id in each bag
        (ONE_AND_TEN, [1, 2], [0, 2, 2], [1, 1], [20, 0], False),
        (ONE_AND_TEN, [1, 0], [0, 2, 2], [0, 1], [1, 0], False),  # only padding would change tables
        (ONE_AND_TEN[:1] * 2, [1, 2], [0, 2, 2], [0, 1], [2, 0], False),  # tables that share rows and initializer
    ],
)
def test_table_ids_warns_where_its_two_readings_differ(tables, keys, offsets, table_ids, expected, warns, make_table):
    table = make_table(1, tables=tables, padding_idx=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert table.pooled(ids(keys), ids(offsets), table_ids=ids(table_ids))[:, 0].tolist() == expected
        table.num_rows(), table.num_rows()
    assert [warning.filename for warning in caught if "bag_table_ids" in str(warning.message)] == [__file__] * warns


@pytest.mark.skipif(flow.cuda.is_available(), reason="it needs the stand-in's accounts")
@pytest.mark.filterwarnings("ignore:.*bag_table_ids")
@pytest.mark.parametrize("argument", ["table_ids", "bag_table_ids"])
def test_a_padded_mean_never_waits_for_the_device(argument, make_table):
    table = make_table(1, tables=ONE_AND_TEN, padding_idx=0)
    for _ in range(2):  # the first pass sets the device up
        before = streams.waits.count
        table.pooled(ids([1, 0, 2]), ids([0, 2, 2, 3]), "mean", **{argument: ids([0, 1, 1])}).sum().backward()
    assert streams.waits.count == before


@pytest.mark.parametrize("offsets", [[1, 3], [0, 2], [0, 2, 1, 3], [0, 10**9, 3], [0, -5, 3]])
def test_bad_offsets_raise_and_change_no_row(offsets, make_table):
    table = make_table()
    with pytest.raises(ValueError, match="offsets must begin at 0"):
        table.pooled(ids([1, 2, 3]), ids(offsets)).sum().backward()
        flow.optim.SGD(table.parameters()).step()
        table.num_rows()
    assert table.num_rows() == 0


@pytest.mark.parametrize("store", MAIN_STORES)
def test_a_key_gets_its_row_at_its_nth_occurrence_across_a_reload(store, make_table, tmp_path):
    def open_table():
        zeros = oe.make_constant_initializer(0)
        table = make_table(1, tmp_path, store=store, default_initializer=zeros, admit_after=3, admission_mb=1)
        return table, flow.optim.SGD(table.parameters(), lr=1)

    table, optimizer = open_table()
    step(table, optimizer, [1, 1, 1, 2, 2, 3], np.ones((6, 1)))
    for _ in range(3):
        read(table, [4])
        table(ids([4])).sum().backward()
        optimizer.zero_grad()
    assert (table.num_rows(), read(table, [1, 2, 3]).ravel().tolist()) == (1, [-3, 0, 0])
    table.save_snapshot("saved")
    table.close()
    table, optimizer = open_table()
    table.load_snapshot("saved")
    (table(ids([1, 2, 3, 4])).sum() + table(ids([3])).sum()).backward()
    optimizer.step()
    assert (table.num_rows(), read(table, [1, 2, 3, 4]).ravel().tolist()) == (3, [-4, -1, -2, 0])


def test_counters_do_not_depend_on_order_and_grow_without_forgetting(device, make_table, rng):
    spec, keys, sketches = make_table()._table.spec, rng.zipf(1.2, 5000) % 3000, []
    for parts in ([keys], np.split(rng.permutation(keys), 5)):
        sketches.append(Admission(4, 1, device))
        for part in parts:
            sketches[-1].count(KeyBatch.of_ids(spec, ids(part)._array, None))
    assert sketches[0].saved() == sketches[1].saved()
    larger = Admission(4, 4).restored(sketches[0].saved(), device)
    admitted = larger.admitted(KeyBatch.of_ids(spec, ids(range(3000))._array, None))
    assert_equal(admitted.tolist(), np.bincount(keys, minlength=3000) >= 4)


@pytest.mark.deterministic
def test_all_stores_admit_alike(make_table, rng):
    batches, results = rng.zipf(1.1, (12, 200)) % 2000, []
    for store in MAIN_STORES:
        table = make_table(store=store, admit_after=2, admission_mb=1)
        optimizer = flow.optim.Adam(table.parameters())
        for keys in batches:
            step(table, optimizer, keys)
        results.append(contents(table))
        assert_same_rows(results[-1], results[0])
    assert_equal(results[0].keys, np.flatnonzero(np.bincount(batches.ravel()) >= 2))
