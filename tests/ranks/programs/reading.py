"""Ranks divide the parsing of each layout under the folder, and still get all rows."""

import sys
from pathlib import Path

import pytest

from benchmarks.parsing import read_together
from benchmarks.reading import open_log
from one_embedding.data.chunks import DataError
from one_embedding.data.examples import Examples
from one_embedding.data.formats import lines, parquet
from one_embedding.transport.world import WORLD
from tests.support import assert_equal

lines.BLOCK_BYTES, parquet._CHUNK_ROWS = 1000, 60
folder = Path(sys.argv[1])
for path in sorted((folder / "good").iterdir()):
    log = open_log(path)
    alone = Examples.join(list(log.read()))
    for start, stop in ((0, log.rows), (777, log.rows - 333)):
        rows, ratio = read_together(log, start, stop)
        assert ratio <= 1.1, (path, ratio)
        assert_equal(rows.ids, alone.ids[start:stop]), assert_equal(rows.bags.keys, alone[start:stop].bags.keys)
    assert len(next(log.read(group=WORLD))) < 200  # a read that is left must leave the ranks in step

with pytest.raises(DataError, match="line 70002"):
    list(open_log(folder / "bad.csv").read(69_000, group=WORLD))
WORLD.exchange_counts("the end")
