"""An export is what it says it is, to those who follow it and to other programs."""

import shutil
import threading
from pathlib import Path

import pytest

import one_embedding as flow
from one_embedding._io import locks
from one_embedding.export import following
from tests.released import files
from tests.support import assert_equal, flip_bit

lmdb = pytest.importorskip("lmdb")
RELEASED = Path(__file__).parents[1] / "released/v1"
REQUEST = files.columns(RELEASED / "tuesday.csv")
KEYS = flow.hash_keys("user", REQUEST["user"])


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "stored")


def copy_over(source, live):
    """As a tool that syncs folders does: each file under a new inode."""
    for path in source.iterdir():
        shutil.copy(path, live / "incoming").replace(live / path.name)


def rows_for_others(export):
    with lmdb.open(str(export), readonly=True, lock=False) as database, database.begin() as transaction:
        return dict(transaction.cursor())


def test_a_delta_does_not_overwrite_a_whole_export(command, stored):
    options = ["export", stored / "tuesday", "--since", stored / "monday", "--overwrite", "--out"]
    assert "table apply" in command.error(*options, stored / "serving")
    assert command(*options, stored / "serving-delta")["written"] > 0


@pytest.mark.parametrize(("wrong", "cause"), [("serving-delta", "is a delta"), ("lmdb", "now a lmdb"), (None, "short")])
def test_readers_keep_the_last_good_version(wrong, cause, stored, caplog, monkeypatch):
    live = stored / "serving"
    model, table = flow.load_model(live), flow.open_table(live)
    scores, rows = model.predict(REQUEST), table.lookup(KEYS)[0]
    copy_over(stored / (wrong or "applied"), live)
    if wrong is None:
        (cut := next(live.glob("data-*.mdb"))).write_bytes(b"half")
    for _ in range(2):
        assert_equal(model.predict(REQUEST), scores), assert_equal(table.lookup(KEYS)[0], rows)
    assert [cause in record.getMessage() for record in caplog.records] == [True, True]
    if wrong is None:  # the file arrives, and the index stays as it is
        shutil.copy(stored / "applied" / cut.name, cut)
        monkeypatch.setattr(following, "_SECONDS_BETWEEN_RETRIES", 0)
    else:
        copy_over(stored / "applied", live)
    assert_equal(model.predict(REQUEST), flow.load_model(stored / "tuesday").predict(REQUEST))


def test_a_table_keeps_its_width_while_a_model_follows_a_new_one(command, stored):
    live = stored / "serving"
    model, table = flow.load_model(live), flow.open_table(live)
    rows = table.lookup(KEYS)[0]
    command("train", stored / "monday.csv", "--out", stored / "wide", "--model", "fm", "--dim", 9, "--epochs", 1)
    command("export", stored / "wide", "--format", "serving", "--out", live, "--overwrite")
    assert_equal(table.lookup(KEYS)[0], rows)
    assert_equal(model.predict(REQUEST), flow.load_model(stored / "wide").predict(REQUEST))


@pytest.mark.parametrize("name", ["lmdb", "serving", "applied", "serving-delta"])
def test_verify_reads_every_file_of_a_copy(name, command, stored):
    assert command("table", "verify", stored / name)["ok"]
    for path in (stored / name).iterdir():
        flip_bit(path, -9)
        assert path.name in command.error("table", "verify", stored / name)
        flip_bit(path, -9)


def test_applying_again_mends_a_first_file_that_a_release_left_outdated(command, stored):
    live, right = stored / "applied", rows_for_others(stored / "applied")
    shutil.copy(stored / "serving/data.mdb", live / "data.mdb")
    assert "outdated" in command.error("table", "verify", live)
    command("table", "apply", live, stored / "serving-delta")
    assert command("table", "verify", live)["ok"]
    assert rows_for_others(live) == right != rows_for_others(stored / "serving")


def test_writers_of_an_export_exclude_each_other(command, stored):
    live = stored / "lmdb"
    applying = threading.Thread(target=command, args=("table", "apply", live, stored / "lmdb-delta"))
    with locks.locked(live):
        options = ["--format", "lmdb", "--out", live, "--overwrite"]
        assert "another command" in command.error("export", stored / "tuesday", *options)
        applying.start()
        applying.join(0.5)
        assert applying.is_alive()
    applying.join()
    assert "already" in command.error("table", "apply", live, stored / "lmdb-delta")


def test_an_export_goes_into_the_working_folder(command, stored, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert "inside it" in command.error("export", stored / "monday", "--format", "oneflow", "--out", ".")
    command("export", stored / "monday", "--format", "serving", "--out", ".")
    assert_equal(flow.load_model(".").predict(REQUEST), flow.load_model(stored / "monday").predict(REQUEST))


def test_a_folder_that_is_replaced_whole_must_hold_nothing_else(command, stored):
    options = ["export", stored / "monday", "--format", "oneflow", "--out", stored / "oneflow", "--overwrite"]
    command(*options), command(*options)
    (stored / "oneflow/0-1/notes.txt").write_text("mine")
    assert "is not a oneflow export" in command.error(*options)
