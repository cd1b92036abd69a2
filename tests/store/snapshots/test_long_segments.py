"""Segments of many batches, which are written behind the caller and read ahead of it."""

import errno
import fcntl
import os
import subprocess
import sys

import numpy as np
import pytest

from one_embedding._io.errors import DamagedFileError
from one_embedding.store.rows import RowLayout, Rows
from one_embedding.store.snapshots import records
from one_embedding.store.snapshots.segment import write_segments
from tests.support import assert_equal

LAYOUT = RowLayout(37)


@pytest.fixture
def batches(rng):
    def rows(count):
        words = rng.integers(0, 2**32, (count, LAYOUT.width + 2), np.uint32)
        return Rows(rng.integers(-(2**63), 2**63, count), words[:, 2:].view(np.float32), words[:, :2])

    return [rows(count) for count in (50_001, 3, 7_000, 110_000, 1)]


@pytest.mark.parametrize("refused", [None, "open", "transfer"])
def test_every_bit_comes_back_even_where_the_page_cache_cannot_be_bypassed(refused, batches, tmp_path, monkeypatch):
    def refusing(function, is_direct):
        def call(*args):
            if is_direct(*args):
                raise OSError(errno.EINVAL, "refused")
            return function(*args)

        return call

    def has_flag(descriptor, *_):
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_DIRECT

    if refused == "open":
        monkeypatch.setattr(os, "open", refusing(os.open, lambda _, flags, *mode: flags & os.O_DIRECT))
    for name in ("pwrite", "preadv") if refused == "transfer" else ():
        monkeypatch.setattr(os, name, refusing(getattr(os, name), has_flag))
    (segment,) = write_segments(tmp_path, LAYOUT, batches, base=True)
    found = Rows.join([records.decode(batch) for _, batch in segment.batches()])
    for column, expected in zip(found, Rows.join(batches), strict=True):
        assert_equal(column.view(np.uint32), np.ascontiguousarray(expected).view(np.uint32))


@pytest.mark.parametrize("room", [2**20, 8_700_000, 20 * 2**20])
def test_a_full_disk_is_reported_and_leaves_nothing(room, batches, tmp_path, monkeypatch):
    def write(descriptor, data, offset, real=os.pwrite):
        if offset < room < offset + len(data):
            raise OSError(errno.ENOSPC, "No space left")
        return real(descriptor, data, offset)

    monkeypatch.setattr(os, "pwrite", write)
    with pytest.raises(OSError, match="No space"):
        write_segments(tmp_path, LAYOUT, batches, base=True)
    assert not list(tmp_path.iterdir())


def test_damage_far_into_a_segment_is_named(batches, tmp_path):
    (segment,) = write_segments(tmp_path, LAYOUT, batches, base=True)
    with segment.path.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"damage", segment.offset_of(150_000) + 30)
        with pytest.raises(DamagedFileError, match="record 150000 "):
            list(segment.batches())
        file.truncate(segment.offset_of(100_000))
        with pytest.raises(DamagedFileError, match="cut short"):
            list(segment.batches())


def test_a_large_table_can_be_saved_while_the_program_exits(make_table, tmp_path):
    program = f"""
import atexit, one_embedding as flow
oe = flow.one_embedding
store = oe.make_device_mem_store_options({str(tmp_path)!r}, 1)
table = oe.Embedding("ids", 64, flow.float32, flow.int64, None, store)
table(flow.arange(100_000)).sum().backward()
flow.optim.SGD(table.parameters(), lr=1).step()
atexit.register(table.save_snapshot, "last")
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    table = make_table(64, tmp_path)
    table.load_snapshot("last")
    assert table.num_rows() == 100_000
