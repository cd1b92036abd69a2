"""Keeping an export's files few, at a cost that follows what has changed.

A new file is merged with those before it that are not much larger. So there are about as many files as the logarithm
of the number of deltas, and a row is rewritten about as often. As a program, this merges an export that is being
published: a process of its own keeps the work from the trainer, which it would otherwise fight for Python's lock.
"""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .._io.files import children, new_id
from .._io.locks import LOCK_NAME, locked
from .commit import commit_merge, settle, write_rows
from .index import FIRST_FILE
from .version import Version, merged

MOST_FILES = 12  # before a publisher has them merged
_SCRATCH = ".export.merge"
_MOST_OVERLAY = 0.25  # of the first file's size. Past that, all are merged into a new first one
_GROWTH = 2


def files_to_keep(sizes: Sequence[int], at_most: int) -> int:
    """Return how many leading files stay as they are, when the others are merged into one."""
    if sum(sizes[1:]) > _MOST_OVERLAY * sizes[0]:
        return 0
    kept = at_most
    while kept > 1 and sizes[kept - 1] <= _GROWTH * sum(sizes[kept:]):
        kept -= 1
    return kept


def merge(folder: Path) -> None:
    """Only the last step takes the export's lock, so that versions can be published meanwhile."""
    scratch = folder / _SCRATCH
    with locked(scratch, f"{folder} is being merged already."):
        for leftover in children(scratch):
            if leftover.name != LOCK_NAME:
                leftover.unlink()
        version = Version.open(folder)
        index = version.index
        if len(index.files) <= MOST_FILES or not index.hash_indexes:
            return
        kept = files_to_keep([entry.size for entry in index.files], MOST_FILES // 2)
        version.verify(index.files[kept:])
        # A deletion must go on hiding the row in a file that is kept.
        rows = merged([file.scan() for file in version.files[kept:]], keep_deletions=kept > 0)
        path = scratch / (f"data-{new_id()}.mdb" if kept else FIRST_FILE)
        new, [new_index] = write_rows(path, scratch, index, rows, sum(file.entries for file in version.files[kept:]))
        with locked(folder):
            settle(folder)
            commit_merge(folder, index.files[kept:], scratch, new, new_index)


if __name__ == "__main__":
    os.nice(10)
    try:
        with contextlib.suppress(FileExistsError):
            merge(Path(sys.argv[1]))
    except (OSError, ValueError) as error:
        sys.exit(f"Warning: cannot merge the files of {sys.argv[1]}: {error}")
