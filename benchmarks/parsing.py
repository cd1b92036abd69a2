"""Read files on several ranks, and print the largest number of rows that one of them parsed, over its fair share."""

import sys
from pathlib import Path
from unittest import mock

from one_embedding.data import dataset
from one_embedding.data.examples import Examples
from one_embedding.transport.world import WORLD

from .reading import open_log


def read_together(log, start, stop):
    """Return the rows, and the ratio."""
    sizes, convert = [], dataset.convert

    def counted(chunk, *arguments):
        sizes.append(len(chunk.columns))
        return convert(chunk, *arguments)

    with mock.patch.object(dataset, "convert", counted):
        rows = Examples.join(list(log.read(start, stop, WORLD)))
    return rows, max(WORLD.exchange_counts("comparing shares", sum(sizes))) * WORLD.size / len(rows)


if __name__ == "__main__":
    opened = open_log(Path(sys.argv[1]))
    (together, ratio), alone = read_together(opened, 0, opened.rows), Examples.join(list(opened.read()))
    assert together.ids.tobytes() == alone.ids.tobytes()
    if WORLD.rank == 0:
        print(ratio)
