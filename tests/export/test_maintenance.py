"""`table info`, `diff`, `verify`, `compact` and `reshard`."""

import shutil

import numpy as np
import pytest

from tests.support import (
    GOLDEN,
    assert_same_rows,
    flip_bit,
    new_table,
    saved_rows,
)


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
    assert len(files) == 8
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
