"""Files whose checksums are right, and whose contents no writer of ours would produce."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding._io import documents
from one_embedding._io.errors import DamagedFileError
from one_embedding.data.formats.sparse_text import looks_sparse
from one_embedding.export import deltas, lmdb_file
from one_embedding.store.rows import Rows
from tests.released.files import TUNING

ROOT = Path(__file__).parents[3]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/released/v1", tmp_path / "stored")


def forge(path, member, value):
    """Set a member, whose place is written with dots."""
    body = node = json.loads(path.read_bytes())
    kind, version, _ = map(body.pop, ("format", "version", "checksum"))
    *above, last = (int(key) if key.isdecimal() else key for key in member.split("."))
    for key in above:
        node = node[key]
    node[last] = value
    documents.write_document(path, kind, version, body)


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ("segments.0.file", "../../first/1/000000.seg"),
        ("segments.1.file", "000000.seg"),
        ("segments.0.records", 10**400),
        ("files.0.file", "/dev/zero"),
        ("files.0", "text"),
        ("rows", 2**40),
        ("dim", 2**40),
        ("dim", 3.0),
        ("state", [[]]),
        ("created", 1e300),
        ("key_space", []),
    ],
)
def test_a_forged_manifest_is_refused(member, value, stored):
    forge(next(stored.glob("adam/*/snapshots/second/*/manifest.json")), member, value)
    with pytest.raises(DamagedFileError, match=r"manifest\.json is damaged"):
        flow.open_table(stored / "adam", "second")


def test_a_pipe_in_a_segments_place_is_not_waited_for(stored):
    segment = next(stored.glob("adam/*/snapshots/second/*/000000.seg"))
    segment.unlink()
    os.mkfifo(segment)
    with pytest.raises(OSError, match=r"seek|damaged"):
        flow.open_table(stored / "adam", "second")


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ("files.0.file", "../lmdb/data.mdb"),
        ("dense", None),
        ("dim", 2**62),
        ("dim", 10),
        ("encoding", "int4"),
        ("table.column_dims", [2**40]),
        ("table.initializers", []),
        ("table.seed", 2**64),
        ("model.settings.dim", 60_000),
        ("model.settings.negative_rate", None),
        ("model.schema.means", []),
        ("model.schema.sparse", 3),
    ],
)
def test_a_forged_export_is_refused(member, value, stored):
    forge(stored / "serving/export.json", member, value)
    with pytest.raises(DamagedFileError):
        flow.load_model(stored / "serving")


def test_an_initializer_past_any_float_is_refused(stored):
    forge(stored / "serving/export.json", "table.initializers.0.0.low", -(10**400))
    with pytest.raises(ValueError, match="needs a finite number"):
        flow.load_model(stored / "serving")


@pytest.mark.parametrize(
    "node",
    [{}, {"dict": [[{}, 1]]}, {"tensor": "3", "device": "cpu", "requires_grad": True}, {"table": 10**400}, {"size": 1}],
    ids=["empty", "an empty key", "gradients of integers", "no such table", "no list"],
)
def test_a_forged_checkpoint_is_refused(node, stored):
    forge(stored / "adam-checkpoint/checkpoint.json", "object", node)
    with pytest.raises(OSError, match=r"damaged|too long"):
        flow.load(stored / "adam-checkpoint")


def test_rows_of_another_width_are_not_read_as_rows(stored):
    keys = flow.hash_keys("user", ["u1", "u2"])
    forge(stored / "lmdb/export.json", "dim", 10)
    with pytest.raises(DamagedFileError, match="wrong size"):
        flow.open_table(stored / "lmdb").lookup(keys)


def test_a_damaged_delta_never_reaches_lmdb(stored, monkeypatch):
    data = stored / "lmdb-delta/data.mdb"
    data.write_bytes(bytes(data.stat().st_size))
    monkeypatch.delattr(lmdb_file.LmdbFile, "open")
    with pytest.raises(DamagedFileError, match="checksum"):
        deltas.apply(stored / "lmdb", stored / "lmdb-delta")


def test_lmdb_drops_no_row_in_silence(tmp_path):
    with pytest.raises(DamagedFileError, match="repeats a key"):
        lmdb_file.write(tmp_path / "data.mdb", 1, 2, [Rows.unused(np.array([5, 5]), np.ones((2, 1), np.float32))])


def doubled(times):
    value = []
    for _ in range(times):
        value = [value, value]
    return value


PICKLES = {
    "a memo of 32 GB": b"\x80\x04Nr\xff\xff\xff\x7f.",
    "a length of 1 TB": b"\x80\x04\x8e" + (2**40).to_bytes(8, "little") + b".",
    "a key of 2**60 parts": b"\x80\x04}N" + b"2\x86" * 60 + b"Ns.",
    "a key nested a million deep": b"\x80\x04}N" + b"\x85" * 10**6 + b"Ns.",
    "a list of 2**60 parts": pickle.dumps({"protocol_version": 1, "data": doubled(60)}),
}


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_that_would_exhaust_its_reader_is_refused(name, tmp_path):
    (tmp_path / "pickled_data").write_bytes(PICKLES[name])
    with pytest.raises(DamagedFileError, match="Cannot read the checkpoint"):
        flow.load(tmp_path)


def test_an_archive_that_would_fill_memory_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", b"N.")
        archive.infolist()[0].file_size = 2**40
    with pytest.raises(DamagedFileError, match="would unpack"):
        flow.load(tmp_path / "model.pt")


def test_a_long_run_of_digits_is_not_sparse_text():
    assert not looks_sparse("1" * 10**6)
    assert not looks_sparse("1 2:" + "1" * 10**6 + "x")


@pytest.mark.parametrize(
    "first_line", ['label,"a\rb",c\rd"', 'label,"' + "x" * 200_000 + '",\r"'], ids=["return", "long"]
)
def test_a_header_that_pythons_csv_refuses_gets_a_message(first_line, tmp_path):
    (tmp_path / "log.csv").write_text(first_line + "\n1,2,3\n", newline="")
    with pytest.raises(ValueError, match=r"log\.csv"):
        train.fit(tmp_path / "log.csv", tmp_path / "run")


def test_a_config_that_nests_without_end_gets_a_message(command, tmp_path):
    (tmp_path / "deep.toml").write_text("dim = " + "[" * 100_000)
    assert "is not TOML" in command.error("train", "log.csv", "--out", tmp_path, "--config", tmp_path / "deep.toml")


def test_an_integer_that_no_float_can_hold_is_no_float(tmp_path):
    documents.check_members(tmp_path, {"seconds": 3}, {"seconds": float})
    with pytest.raises(OSError, match="'seconds' is missing or malformed"):
        documents.check_members(tmp_path, {"seconds": 10**400}, {"seconds": float})


@pytest.mark.parametrize("name", ["init_std", "lr", "weight_decay", "table_l2", "clip_norm", "cache_mb"])
def test_an_option_that_no_float_can_hold_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="a number that a float can hold"):
        train.fit(tmp_path / "log.csv", tmp_path / "run", **{name: 10**400})


def test_a_trial_whose_figure_is_no_number_is_refused(tmp_path):
    released = ROOT / "tests/released/v3"
    path = shutil.copytree(released / "tuned", tmp_path / "tuned") / ".search/trials.json"
    body = documents.read_document(path, "one-embedding search", 1)
    body["trials"][0]["figures"]["logloss"] = {"auc": 0.5}
    documents.write_document(path, "one-embedding search", 1, body)
    with pytest.raises(DamagedFileError, match="'logloss' is missing or malformed"):
        train.tune(released / "monday.csv", tmp_path / "tuned", trials=3, resume=True, **TUNING)


def test_a_little_fuzzing_finds_nothing():
    subprocess.run([sys.executable, "-m", "soaks.fuzz", "--cases", "60"], check=True, cwd=ROOT)
