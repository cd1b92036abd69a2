"""A serving export's hash index holds what its LMDB file does."""

import dataclasses

import numpy as np
import pytest

from one_embedding._io.errors import DamagedFileError
from one_embedding.export import hash_index, lmdb_file
from one_embedding.export.commit import commit_version
from one_embedding.export.index import ExportIndex
from one_embedding.export.version import Version, verify_export
from one_embedding.store.rows import Rows
from tests.support import assert_equal, flip_bit

INDEX = ExportIndex(1, 0, 2, "table", "snapshot", 0, "int64", "shared", "serving", "float32", model_version=3)


def write(folder, keys, deleted=False, base=None):
    keys = np.unique(np.array(keys, np.int64).view(np.uint64)).view(np.int64)
    rows = lmdb_file.marked(Rows.unused(keys, np.stack([keys % 1000, keys % 7], 1).astype(np.float32)), deleted)
    commit_version(folder, INDEX, [rows.take(slice(3)), rows.take(slice(3, None))], len(keys), b"", base)
    return Version(folder)


@pytest.mark.parametrize("kind", ["none", "one", "ends", "crowded", "hashes"])
def test_every_key_is_found_and_no_other(kind, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(hash_index, "_BUCKETS_AT_ONCE", 64)
    ends, hashes = [0, -1, -(2**63), 2**63 - 1], rng.integers(-(2**63), 2**63, 999)
    keys = {"none": [], "one": [5], "ends": ends, "crowded": range(-500, 500, 3), "hashes": hashes}[kind]
    version = write(tmp_path, keys)
    wanted = rng.choice(np.array([*keys, *ends, *range(9), *hashes[:9] + 1]), (700, 3))
    wanted[1:, 1] = wanted[0, 1]
    rows, known = version.read(wanted)
    assert_equal(known, np.isin(wanted, keys))
    assert_equal(rows, np.stack([wanted % 1000, wanted % 7], 2) * known[..., None])
    assert version.index.format_version == 4


def test_an_overlay_deletes_and_adds(tmp_path):
    first = write(tmp_path, [1, 2, 3])
    version = write(tmp_path, [2, 4], np.array([True, False]), first.index)
    rows, known = version.read(np.array([[1], [2], [2], [4]]))
    assert (rows[:, 0, 0].tolist(), known[:, 0].tolist()) == ([1, 0, 0, 4], [True, False, False, True])


def test_an_older_model_keeps_the_format_that_older_servers_read(tmp_path):
    commit_version(tmp_path, dataclasses.replace(INDEX, model_version=1), [], 0, b"")
    assert (Version(tmp_path).index.format_version, list(tmp_path.glob("*.index"))) == (2, [])


def test_damage_is_found_and_never_leads_outside_the_file(rng, tmp_path):
    keys = rng.integers(-(2**63), 2**63, 500)
    write(tmp_path, keys)
    flip_bit(path := next(tmp_path.glob("*.index")), 30)
    with pytest.raises(DamagedFileError, match="checksum"):
        verify_export(tmp_path)
    path.write_bytes(rng.bytes(path.stat().st_size))
    assert not Version(tmp_path).read(keys[:, None])[1].any()
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(DamagedFileError, match="cut short"):
        Version(tmp_path)
