"""Rows of 16 bits, and row-wise Adagrad."""

import ml_dtypes
import numpy as np
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from one_embedding._io.progress import Progress
from one_embedding.export import exporting
from one_embedding.export.request import ExportRequest
from one_embedding.kernels import backend
from one_embedding.kernels.arrays import fetch, library_of
from tests.support import assert_close, assert_equal, assert_same_rows, contents, oe, read, step, write_snapshot

KINDS = {flow.float16: np.float16, flow.bfloat16: ml_dtypes.bfloat16}
narrow = pytest.mark.parametrize("dtype", KINDS, ids=str)


def rounded(values, dtype, device, salt=1):
    xp, dim, order = library_of(device), values.shape[1], np.arange(len(values))
    packed, out = xp.zeros((len(values), (dim + 1) // 2), np.float32), xp.zeros(values.shape, np.float32)
    form, overflow = (xp.asarray(order), dim, dtype is flow.bfloat16), xp.zeros(1, bool)
    backend(device).pack_rows(xp.asarray(values), xp.asarray(order), *form, salt, packed, overflow)
    backend(device).unpack_rows(packed, *form, out)
    assert_equal(fetch(packed).view(KINDS[dtype])[:, :dim].astype(np.float32), fetch(out))
    assert not fetch(overflow)[0]
    return fetch(out)


@narrow
def test_every_finite_number_of_the_type_stays_as_it_is(dtype, device):
    with np.errstate(invalid="ignore"):
        values = np.arange(2**16, dtype=np.uint16).view(KINDS[dtype]).astype(np.float32)
    values = values[np.isfinite(values)][:: 1 if device == "cpu" else 16].reshape(-1, 8)
    assert rounded(values, dtype, device).tobytes() == values.tobytes()


@narrow
def test_rounding_is_to_a_neighbour_right_on_average_and_alike_on_both_devices(dtype, device):
    values = np.tile(np.float32([0.3, -1234.5678, 1e-6, -2e-8, 60001]), (4000, 1))
    found = rounded(values, dtype, device)
    for column, wanted in zip(found.T, values[0], strict=True):
        low, high = np.unique(column)
        assert low < wanted < high == np.nextafter(KINDS[dtype](low), KINDS[dtype](np.inf))
        assert abs(column.mean(dtype=np.float64) - wanted) < 0.03 * (high - low)
    assert_equal(found, rounded(values, dtype, "cpu"))
    assert (found != rounded(values, dtype, "cpu", salt=2)).mean() > 0.1


@narrow
def test_updates_below_the_types_precision_add_up(dtype, make_table):
    table = make_table(row_dtype=dtype, default_initializer=oe.make_constant_initializer(1.0))
    optimizer = flow.optim.SGD(table.parameters(), lr=1e-4)
    for _ in range(200):
        step(table, optimizer, range(500), np.ones((500, 4)))
    assert read(table, range(500)).mean() == pytest.approx(0.98, abs=1e-3)


@pytest.mark.parametrize("store", ["device_mem", "log"])
@pytest.mark.parametrize("gradient", [-7e4, np.inf, np.nan])
def test_an_overflow_raises_and_changes_nothing(gradient, store, make_table, device):
    table = make_table(1, store=store, row_dtype=flow.float16)
    optimizer = flow.optim.SGD(table.parameters(), lr=1, momentum=0.5)
    step(table, optimizer, [1, 2])
    before = contents(table)
    with pytest.raises(OverflowError, match="float16 cannot hold"):
        step(table, optimizer, [1, 2, 3], [[1], [gradient], [1]])
    assert_same_rows(contents(table), before)
    optimizer.zero_grad(), step(table, optimizer, [3])
    assert (table.num_rows(), table.stats()["step"]) == (3, 2)


def test_row_wise_adagrad_follows_its_formula(make_table, device, rng):
    table, options = make_table(5), {"lr": 0.1, "lr_decay": 0.5, "weight_decay": 0.2, "initial_accumulator_value": 0.3}
    optimizer, weights, sums = (
        oe.RowWiseAdagrad(table.parameters(), eps=0.01, **options),
        read(table, range(4)),
        np.full(4, 0.3),
    )
    for number, keys in enumerate([[0, 1, 1], [1, 2], [0, 3, 0, 1]]):
        gradients, total, used = rng.normal(size=(len(keys), 5)), 0.2 * weights, np.unique(keys)
        step(table, optimizer, keys, gradients)
        np.add.at(total, keys, gradients)
        sums[used] += np.mean(total[used] ** 2, 1)
        weights[used] -= 0.1 / (1 + 0.5 * number) * total[used] / (np.sqrt(sums[used, None]) + 0.01)
    assert_close(contents(table).values, np.c_[weights, sums])


def test_small_rows_take_under_35_percent_of_the_bytes(make_table, tmp_path):
    def sizes(name, kind, **options):
        table = make_table(64, tmp_path / name, **options)
        step(table, kind(table.parameters()), range(20_000))
        table.save_snapshot("saved")
        (tier,) = table.stats()["tiers"]
        files = (tmp_path / name).glob("*/snapshots/**/*.seg")
        return np.array([tier["bytes"] + tier["index_bytes"], sum(file.stat().st_size for file in files)])

    assert (
        sizes("small", oe.RowWiseAdagrad, row_dtype=flow.bfloat16) < 0.35 * sizes("plain", flow.optim.Adagrad)
    ).all()


@narrow
@pytest.mark.parametrize("store", ["device_mem", "log"])
def test_other_readers_and_tables_get_the_same_weights(dtype, store, make_table, tmp_path):
    table, keys = make_table(3, tmp_path / "table", store=store, row_dtype=dtype), np.arange(50)
    step(table, flow.optim.Adagrad(table.parameters(), lr=0.1), keys)
    table.save_snapshot("saved")
    expected, wide = read(table, keys), make_table(3, store=store)
    assert_equal(oe.open_table(tmp_path / "table").lookup(keys)[0], expected)
    ((found, values),) = oe.make_persistent_table_reader(tmp_path / "table", "saved", flow.int64, flow.float32, 6)
    assert_equal(values[np.argsort(found), :3], expected)
    exporting.export(ExportRequest(tmp_path / "table", tmp_path / "out.parquet", "parquet"), Progress())
    assert_equal(pq.read_table(tmp_path / "out.parquet").sort_by("key")["embedding"].to_pylist(), expected)
    before = contents(table)
    wide.load_state_dict(table.state_dict()), table.load_state_dict(wide.state_dict())
    assert_equal(read(wide, keys), expected), assert_same_rows(contents(table), before)
    table.load_snapshot("saved", reset_state=True)
    assert_equal(read(table, keys), expected)


def test_weights_too_large_to_load_are_refused(make_table, tmp_path):
    write_snapshot(tmp_path, "large", [1, 2], [[0.5], [1e5]])
    table = make_table(1, tmp_path, row_dtype=flow.float16)
    with pytest.raises(OverflowError, match="float16 cannot hold"):
        table.load_snapshot("large")
    assert table.num_rows() == 0
