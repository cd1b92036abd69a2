import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import one_embedding as flow
from tests.support import (
    EDGE_KEYS,
    GOLDEN,
    assert_equal,
    assert_same_rows,
    flip_bit,
    new_table,
    oe,
    saved_rows,
    step,
    write_snapshot,
)


@pytest.fixture
def path(tmp_path):
    """A table whose snapshot `new` has 3 rows more than `old`, and 10 changed."""
    with new_table(tmp_path / "table") as table:
        optimizer = flow.optim.Adagrad(table.parameters(), lr=0.5)
        step(table, optimizer, [*EDGE_KEYS, *range(2, 97)])
        table.save_snapshot("old")
        step(table, optimizer, range(87, 100))
        table.save_snapshot("new")
    return tmp_path / "table"


def read_export(kind, out, keys):
    if kind == "lmdb":
        first, second = oe.open_table(out), oe.open_table(out)
        assert second.lookup([12345, 0, 0])[1].tolist() == [False, True, True]
        assert first.num_rows() == len(keys)
        return keys, first.lookup(keys)[0]
    columns = pq.read_table(out).to_pydict() if kind == "parquet" else safetensors.numpy.load_file(out)
    order = np.argsort(columns["key"])
    return np.array(columns["key"])[order], np.float32(columns["embedding"])[order]


@pytest.mark.parametrize("kind", ["parquet", "safetensors", "lmdb"])
def test_an_export_holds_the_last_snapshots_weights(kind, command, path, tmp_path):
    expected, out = saved_rows(path, "new"), tmp_path / "out"
    assert command("export", path, "--out", out, "--format", kind)["rows"] == 103
    assert_same_rows(read_export(kind, out, expected.keys), (expected.keys, expected.values[:, :4]))
    assert "--overwrite" in command.error("export", path, "--out", out, "--format", kind)
    assert command("export", path, "--out", out, "--format", kind, "--snapshot", "old", "--overwrite")["rows"] == 100


@pytest.mark.parametrize("name", ["out.parquet", "out.safetensors", "out.oneflow"])
def test_an_export_imports_unchanged(name, command, path, tmp_path):
    command("export", path, "--out", tmp_path / name)
    imported = command("table", "import", tmp_path / name, "--out", tmp_path / "back", "--dim", 4, "--shards", 2)
    assert command("table", "diff", path, tmp_path / "back")["identical"]
    width = 8 if "oneflow" in name else 4
    assert_equal(saved_rows(tmp_path / "back", imported["snapshot"]).values, saved_rows(path, "new").values[:, :width])
    assert "--overwrite" in command.error("table", "import", tmp_path / name, "--out", tmp_path / "back")


@pytest.mark.parametrize("kind", ["parquet", "safetensors", "lmdb", "oneflow"])
def test_an_empty_table_exports(kind, command, tmp_path):
    with new_table(tmp_path / "table") as table:
        table.save_snapshot("empty")
    assert command("export", tmp_path / "table", "--out", tmp_path / f"out.{kind}")["rows"] == 0


def test_a_run_exports_the_keys_of_its_values(command, trained, logs, tmp_path):
    command("export", trained[0], "--out", tmp_path / "out.lmdb")
    keys = oe.hash_keys("C9", pq.read_table(logs[1])["C9"])
    (weights, found), (in_place, _) = (oe.open_table(path).lookup(keys) for path in (tmp_path / "out.lmdb", trained[0]))
    assert found.all()
    assert_equal(weights, in_place)


def test_a_failed_export_leaves_nothing_and_never_replaces_a_table(command, path, tmp_path):
    flip_bit(next(path.glob("0-1/snapshots/old/*/*.seg")), 500)
    for kind in ("parquet", "safetensors", "lmdb", "oneflow"):
        assert "checksum" in command.error("export", path, "--out", tmp_path / "out", "--format", kind)
        assert "the source" in command.error("export", path, "--out", tmp_path, "--format", kind, "--overwrite")
        assert "is not a" in command.error("export", path, "--out", path / "0-1", "--format", kind, "--overwrite")
    assert list(tmp_path.iterdir()) == [path]


def test_info_and_diff(command, path):
    new, old = command("table", "info", path)["snapshots"]
    assert (new["rows"], new["dim"], new["state"], new["step"]) == (103, 4, ["sum"], 2)
    assert new["parent_id"] == old["snapshot_id"]
    counts = command("table", "diff", path, "--old", "old")
    assert [counts[name] for name in ("added", "removed", "changed", "unchanged")] == [3, 0, 10, 90]
    gaps = saved_rows(path, "new").values[:99, :4] - saved_rows(path, "old").values[:99, :4]
    assert counts["largest_change"] == pytest.approx(np.abs(gaps).max())
    assert command("table", "diff", path, "--old", "new", "--new", "old")["removed"] == 3
    assert "two_snapshots" not in command.text("table", "info", GOLDEN / "tables/i64_d6_b512_s1_two_snapshots")


def test_verify_fails_on_damage_to_any_file_of_a_run(command, trained, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "run")
    assert command("table", "verify", run)["ok"]
    files = [file for file in run.rglob("*") if file.is_file() and file.stat().st_size and file.parent != run]
    files.append(run / "run.json")
    assert len(files) == 6
    for file in files:
        flip_bit(file, file.stat().st_size // 2)
        assert file.name in command.error("table", "verify", run)
        flip_bit(file, file.stat().st_size // 2)


def test_verify_checks_exports_and_oneflows_tables(command, path, tmp_path):
    for kind, pattern, offset in (("lmdb", "data.mdb", -9), ("oneflow", "0-1/snapshots/new/index-*", 8)):
        out = tmp_path / f"out.{kind}"
        command("export", path, "--out", out)
        assert command("table", "verify", out)["ok"]
        flip_bit(next(out.glob(pattern)), offset)
        assert "damaged" in command.error("table", "verify", out)
    assert "no snapshot" in command.error("table", "verify", tmp_path)


def test_compact_and_reshard_keep_every_row(command, path, tmp_path):
    expected = {name: saved_rows(path, name) for name in ("old", "new")}
    compacted = command("table", "compact", path)
    assert compacted["bytes"] < compacted["bytes_before"]
    command("table", "reshard", path, "--shards", 12, "--out", tmp_path / "twelve")
    command("table", "reshard", path, "--shards", 3)
    for folder, shard in ((path, "2-3"), (tmp_path / "twelve", "00-12")):
        assert (folder / shard / "snapshots/old").is_dir()
        assert command("table", "verify", folder)["ok"]
        for name, rows in expected.items():
            assert_same_rows(saved_rows(folder, name), rows)
    with new_table(path, store="log") as table:
        table.load_snapshot("new")
        assert (table.num_rows(), table.stats()["step"]) == (103, 2)
        assert "locked" in command.error("table", "compact", path)


def test_files_from_other_tools_import(command, tmp_path):
    safetensors.numpy.save_file({"weight": np.float16([[1, 2], [3, 4]])}, tmp_path / "layer.safetensors")
    pq.write_table(pa.table({"id": pa.array([0, 1], pa.uint32()), "v": [[1.0, 2], [3, 4]]}), tmp_path / "rows.parquet")
    command("table", "import", tmp_path / "layer.safetensors", "--out", tmp_path / "t", "--snapshot", "a")
    command(
        "table",
        "import",
        tmp_path / "rows.parquet",
        "--out",
        tmp_path / "t",
        "--key-name",
        "id",
        "--embedding-name",
        "v",
    )
    for name in ("a", "imported"):
        assert oe.open_table(tmp_path / "t", name).lookup([1, 0])[0].tolist() == [[3, 4], [1, 2]]


def test_bfloat16_safetensors_import_exactly(command, tmp_path):
    weights = torch.tensor([[0.1, -3e38], [1e-40, 300.7]]).bfloat16()
    safetensors.torch.save_file({"key": torch.tensor([7, -1]), "embedding": weights}, tmp_path / "in.safetensors")
    # In this process, another test may have taught NumPy the dtype.
    command.in_new_process("table", "import", tmp_path / "in.safetensors", "--out", tmp_path / "t")
    assert oe.open_table(tmp_path / "t").lookup([7, -1])[0].tolist() == weights.tolist()


@pytest.mark.parametrize(
    ("name", "dtype", "message"),
    [
        ("embedding", torch.float8_e4m3fn, "'embedding' holds F8_E4M3 values, which cannot be read. Save it as"),
        ("embedding", torch.float8_e5m2, "'embedding' holds F8_E5M2"),
        ("embedding", torch.bool, "'embedding' holds BOOL"),
        ("embedding", torch.complex64, "'embedding' holds C64"),
        ("key", torch.bfloat16, "must be integers, but 'key' holds BF16"),
        ("key", torch.float8_e5m2, "must be integers, but 'key' holds F8_E5M2"),
    ],
)
def test_a_dtype_that_cannot_be_imported_is_named(name, dtype, message, command, tmp_path):
    tensors = {"key": torch.arange(2), "embedding": torch.ones(2, 2)}
    safetensors.torch.save_file({**tensors, name: tensors[name].to(dtype)}, tmp_path / "in.safetensors")
    assert message in command.error("table", "import", tmp_path / "in.safetensors", "--out", tmp_path / "t")
    assert not (tmp_path / "t").exists()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"key": [1, 1], "embedding": [[1.0], [2.0]]}, "key 1 more than once"),
        ({"key": [1, None], "embedding": [[1.0], [2.0]]}, "row 2 has no key"),
        ({"key": [1, 2], "embedding": [[1.0], [2.0, 3.0]]}, "row 2 is not 1 wide"),
        ({"key": [1, 2], "embedding": [[1.0, 2.0], [2.0, None]]}, "row 2 has a missing number"),
        ({"key": [1], "embedding": [[1e300]]}, "too large"),
        ({"key": ["a"], "embedding": [[1.0]]}, "must be integers"),
        ({"key": [1], "embedding": ["[1.0]"]}, "lists of numbers"),
        ({"id": [1], "embedding": [[1.0]]}, "--key-name"),
    ],
)
def test_a_bad_file_imports_nothing(columns, message, command, tmp_path):
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    assert message in command.error("table", "import", tmp_path / "rows.parquet", "--out", tmp_path / "table")
    assert not (tmp_path / "table").exists()


def test_rows_of_unknown_layout_export_their_weights_when_told(command, tmp_path):
    write_snapshot(tmp_path / "table", "saved", [1], [[1, 2, 3, 4]], format="oneflow")
    command("export", tmp_path / "table", "--out", tmp_path / "out.parquet", "--dim", 2)
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"key": [1], "embedding": [[1, 2]]}
