"""`export`, in each format."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch

from tests.support import (
    assert_equal,
    assert_same_rows,
    flip_bit,
    new_table,
    oe,
    saved_rows,
    write_snapshot,
)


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


def test_rows_of_unknown_layout_export_their_weights_when_told(command, tmp_path):
    write_snapshot(tmp_path / "table", "saved", [1], [[1, 2, 3, 4]], format="oneflow")
    command("export", tmp_path / "table", "--out", tmp_path / "out.parquet", "--dim", 2)
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"key": [1], "embedding": [[1, 2]]}
