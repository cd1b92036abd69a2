"""The bytes on disk are those that `docs/format.md` describes."""

import json
import struct

import numpy as np
import pytest
import xxhash

from one_embedding.store import sorting
from one_embedding.store.rows import RowLayout, Rows
from one_embedding.store.snapshots import catalog, records
from one_embedding.store.snapshots.manifest import Description
from one_embedding.store.snapshots.segment import SegmentWriter
from one_embedding.store.snapshots.snapshot import Shard, Snapshot
from tests.support import MAIN_STORES, assert_equal, contents, oe, write_snapshot


def test_a_snapshot_can_be_read_from_the_manual_alone(tmp_path):
    write_snapshot(tmp_path, "saved", [-5], [[1.5, 2]])
    manifest = json.loads((tmp_path / "0-1/snapshots/saved/1/manifest.json").read_text())
    checksum, (entry,) = manifest.pop("checksum"), manifest["segments"]
    assert checksum == xxhash.xxh64_hexdigest(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode())
    data = (tmp_path / "0-1/snapshots/saved/1" / entry["file"]).read_bytes()
    magic, version, length = struct.unpack_from("<8sII", data)
    assert (magic, version, (16 + length) % 64) == (b"OEMBSEG\n", 1, 0)
    assert json.loads(data[16 : 16 + length]) == {"fields": [{"name": "weights", "dtype": "float32", "width": 2}]}
    record = struct.pack("<qQI2f", -5, 0, 0, 1.5, 2)
    assert data[16 + length : -8] == record + struct.pack("<IQQ", xxhash.xxh64_intdigest(record) % 2**32, 1, 0)
    assert data[-8:].hex() == entry["digest"] == xxhash.xxh3_64_hexdigest(data[:-8])


@pytest.mark.parametrize("store", MAIN_STORES)
def test_later_records_win_and_deletions_follow_them(store, make_table, tmp_path):
    def segment(keys, values, deleted):
        writer = SegmentWriter(tmp_path, RowLayout(1))
        writer.append(records.encode(Rows.unused(np.array(keys), np.float32(values)[:, None])))
        return writer.finish(False, np.array(deleted, np.int64))

    segments = [segment([1, 2, 3, 1], [1, 2, 3, 4], [2, 3]), segment([3, 5], [6, 7], [5])]
    catalog.commit(tmp_path, "saved", Snapshot("", Description(1), [Shard(segments, 2)]), [tmp_path / "0-1"])
    table = make_table(1, tmp_path, store=store)
    table.load_snapshot("saved")
    assert (contents(table).keys.tolist(), contents(table).values.tolist()) == ([1, 3], [[4], [6]])
    assert oe.open_table(tmp_path).lookup([1, 2, 3, 5])[0].tolist() == [[4], [0], [6], [0]]


def test_rows_are_sorted_across_many_runs(monkeypatch, rng):
    monkeypatch.setattr(sorting, "RUN_BYTES", 5000)
    keys = rng.permutation(np.arange(-2000, 2000))
    batches = (Rows.unused(part, np.float32(part)[:, None]) for part in keys.reshape(40, -1))
    rows = Rows.join(list(sorting.sorted_rows(batches, 1)))
    assert_equal(rows.keys, np.r_[0:2000, -2000:0])
    assert_equal(rows.values[:, 0], rows.keys)
