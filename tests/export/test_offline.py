"""The persistent table reader and writer, in both formats, and `open_table`."""

import gc
import json
import shutil

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.store.snapshots import oneflow
from one_embedding.store.snapshots.partition import shard_of
from tests.support import (
    EDGE_KEYS,
    GOLDEN,
    MAIN_STORES,
    assert_equal,
    assert_same_rows,
    contents,
    golden,
    oe,
    read,
    saved_rows,
    step,
    write_snapshot,
)

TABLES = sorted((GOLDEN / "tables").iterdir())
FORMATS = ["native", "oneflow"]
each_table = pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)


def arguments(meta):
    return getattr(flow, meta["key_type"]), flow.float32, meta["storage_dim"], meta["physical_block_size"]


def read_all(paths, name, key_type, value_type, width, *block_size):
    with oe.make_persistent_table_reader(paths, name, key_type, value_type, width, *block_size) as reader:
        return tuple(map(np.concatenate, zip(*reader, strict=True)))


def replay_writes(table, meta, target, format):
    for snapshot in meta["snapshots"]:
        writes, paths = np.load(table / snapshot["writes"]), [str(target / shard) for shard in meta["shards"]]
        with oe.make_persistent_table_writer(paths, snapshot["name"], *arguments(meta), format=format) as writer:
            for rows in np.split(np.arange(len(writes["keys"])), writes["batch_sizes"].cumsum()[:-1]):
                writer.write(writes["keys"][rows], writes["values"][rows])


def files_in(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".gitkeep"
    }


@each_table
def test_oneflows_tables_read_exactly(table):
    meta = json.loads((table / "meta.json").read_text())
    for snapshot in meta["snapshots"]:
        expected = np.load(table / snapshot["expected"])
        for paths in ([str(table / shard) for shard in meta["shards"]], table):
            keys, values = read_all(paths, snapshot["name"], *arguments(meta))
            assert keys.dtype == meta["key_type"]
            assert_same_rows((keys, values), (expected["keys"], expected["values"]))


@each_table
@pytest.mark.parametrize("format", FORMATS)
def test_the_same_writes_give_the_same_rows(table, format, tmp_path):
    meta = json.loads((table / "meta.json").read_text())
    replay_writes(table, meta, tmp_path, format)
    for snapshot in meta["snapshots"]:
        assert_same_rows(saved_rows(tmp_path, snapshot["name"]), saved_rows(table, snapshot["name"]))


@each_table
def test_the_same_writes_give_oneflows_files(table, tmp_path, monkeypatch):
    meta = json.loads((table / "meta.json").read_text())
    monkeypatch.setattr(oneflow, "_CHUNK_BYTES", meta["chunk_bytes"])
    replay_writes(table, meta, tmp_path, "oneflow")
    for shard in meta["shards"]:
        ours, theirs = files_in(tmp_path / shard), files_in(table / shard)
        assert ours.keys() == theirs.keys()
        assert (tmp_path / shard / "values").is_dir()
        for name, data in ours.items():
            if name.startswith("values"):  # OneFlow leaves arbitrary bytes in unused places
                assert len(data) == len(theirs[name])
            elif "index-" in name:
                assert sorted(np.frombuffer(data, "<u8")) == sorted(np.frombuffer(theirs[name], "<u8"))
            else:
                assert data == theirs[name], name


def test_keys_go_to_oneflows_shards():
    for case in golden("shard_hash.json"):
        for shards, shard in case["shard_of"].items():
            assert shard_of(np.array([case["key"]]), case["key_type"], int(shards)).tolist() == [shard]


@pytest.mark.parametrize("store", MAIN_STORES)
def test_a_module_loads_oneflows_table_and_never_alters_it(store, make_table, tmp_path):
    path = shutil.copytree(GOLDEN / "tables/i64_d16_b4096_s1", tmp_path / "table")
    before, expected = files_in(path), saved_rows(path, "snap")
    table = make_table(8, path, store=store)
    optimizer = flow.optim.SGD(table.parameters(), lr=1, momentum=0.5)
    table.load_snapshot("snap")
    assert_equal(read(table, expected.keys), expected.values[:, :8])
    step(table, optimizer, expected.keys, np.zeros((150, 8)))
    assert_equal(read(table, expected.keys), expected.values[:, :8] - expected.values[:, 8:] / 2)
    with pytest.raises(OSError, match="never altered"):
        table.delete_snapshot("snap")
    table.save_snapshot("snap")
    assert_same_rows(saved_rows(path, "snap"), contents(table))
    table.delete_snapshot("snap")
    assert before.items() <= files_in(path).items()


@pytest.mark.parametrize("dim", [2, 3])
def test_smart_decay_rows_carry_their_step_in_oneflows_layout(dim, make_table, tmp_path):
    first, width = make_table(dim, tmp_path / "a"), {2: 8, 3: 12}[dim]
    optimizer = oe.SmartDecayAdam(first.parameters())
    step(first, optimizer, [1, 2]), step(first, optimizer, [2]), step(first, optimizer, [2])
    first.save_snapshot("saved")
    keys, values = read_all(tmp_path / "a", "saved", flow.int64, flow.float32, width)
    assert dict(zip(keys, values.view(np.int64)[:, -1], strict=True)) == {1: 1, 2: 3}
    write_snapshot(tmp_path / "b", "saved", keys, values, format="oneflow")
    second = make_table(dim, tmp_path / "b")
    other = oe.SmartDecayAdam(second.parameters())
    second.load_snapshot("saved")
    step(first, optimizer, [1, 2]), step(second, other, [1, 2])
    assert_equal(read(second, [1, 2]), read(first, [1, 2]))


def test_a_width_that_the_table_cannot_explain_is_refused(make_table, tmp_path):
    write_snapshot(tmp_path, "saved", [1], [[0] * 8])
    with pytest.raises(ValueError, match="storage_dim=8"):
        make_table(4, tmp_path).load_snapshot("saved")


@pytest.mark.parametrize("format", FORMATS)
def test_a_writer_publishes_only_on_a_clean_close(format, tmp_path):
    def make():
        writer = oe.make_persistent_table_writer(tmp_path, "saved", flow.int64, flow.float32, 1, format=format)
        writer.write(np.array([2]), np.float32([[2]]))
        return writer

    write_snapshot(tmp_path, "saved", [1], [[1]], format=format)
    before = files_in(tmp_path)
    with pytest.raises(KeyError), make():
        raise KeyError
    assert files_in(tmp_path) == before
    make()
    gc.collect()
    assert saved_rows(tmp_path, "saved").keys.tolist() == [1]
    writer = make()
    with pytest.raises(OSError, match="locked by another writer"):
        make()
    for keys, values in [
        ([3], np.float32([[3]])),
        (np.int32([3]), np.float32([[3]])),
        (np.array([3]), np.float32([3])),
    ]:
        with pytest.raises(ValueError, match=r"keys"):
            writer.write(keys, values)
    writer.close()
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.write(np.array([3]), np.float32([[3]]))
    assert saved_rows(tmp_path, "saved").keys.tolist() == [2]


@pytest.mark.parametrize("format", FORMATS)
def test_a_reader_streams_and_names_what_is_wrong(format, tmp_path):
    write_snapshot([tmp_path / "0-2", tmp_path / "1-2"], "saved", range(150_000), np.ones((150_000, 1)), format=format)
    reader = oe.make_persistent_table_reader(tmp_path, "saved", flow.int64, flow.float32, 1)
    sizes = [len(keys) for keys, _ in reader]
    assert (sum(sizes), max(sizes)) == (150_000, 65536)
    for name, key_type, width, message in [
        ("other", flow.int64, 1, "Its snapshots: 'saved'"),
        ("saved", flow.int32, 1, "int64 keys"),
        ("saved", flow.int64, 2, "storage_dim=1"),
        ("../x", flow.int64, 1, "cannot name"),
    ]:
        with pytest.raises((OSError, ValueError), match=message):
            read_all(tmp_path, name, key_type, flow.float32, width)
    shutil.rmtree(tmp_path / "1-2")
    with pytest.raises(OSError, match="missing the shard 1-2"):
        read_all(tmp_path, "saved", flow.int64, flow.float32, 1)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("VALUE_SIZE", b"wide\n", "one number"),
        ("KEY_SIZE", b"3\n", "impossible"),
        ("snapshots/snap/LIST", b"../../LOCK\n", "name each index file once"),
        ("snapshots/snap/index-000000000000", b"1234567", "cut short"),
        ("snapshots/snap/index-000000000000", b"\xff" * 8, "outside its chunk"),
        ("values/value-000000000000", b"", "cut short"),
    ],
)
def test_damage_to_oneflows_files_is_named(name, data, message, tmp_path):
    write_snapshot(tmp_path, "snap", [1], [[1]], format="oneflow")
    (tmp_path / "0-1" / name).write_bytes(data)
    with pytest.raises(OSError, match=message):
        saved_rows(tmp_path, "snap")


def test_open_table_reads_the_last_snapshot_in_place(tmp_path):
    write_snapshot(tmp_path, "z-first", [5], [[9, 9]])
    write_snapshot([tmp_path / "0-2", tmp_path / "1-2"], "a-last", [*EDGE_KEYS, 0], np.arange(12).reshape(6, 2))
    before = files_in(tmp_path)
    with oe.open_table(tmp_path) as table:
        weights, found = table.lookup([[0, 5], [2**63 - 1, 0]])
        assert (table.num_rows(), table.lookup([])[0].shape) == (5, (0, 2))
        with pytest.raises(TypeError, match="integers"):
            table.lookup([0.5])
    assert (weights.tolist(), found.tolist()) == (
        [[[10, 11], [0, 0]], [[8, 9], [10, 11]]],
        [[True, False], [True, True]],
    )
    assert oe.open_table(tmp_path, "z-first").lookup(flow.tensor([5]))[1].all()
    assert files_in(tmp_path) == before
