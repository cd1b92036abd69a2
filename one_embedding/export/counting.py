"""Progress over a stream of rows."""

from collections.abc import Iterable, Iterator

from .._io.progress import Progress
from ..store.rows import Rows


def counted(batches: Iterable[Rows], total: int, title: str, progress: Progress) -> Iterator[Rows]:
    progress.start(title, total)
    done = 0
    for rows in batches:
        yield rows
        done += len(rows.keys)
        progress.advance(len(rows.keys), f"{done:,} rows")
