"""What the text formats share: counting a file's rows, and cutting it into pieces."""

import functools
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from typing import Any

from ..._io.files import new_hasher
from ..chunks import Chunk, Piece, Source, Wanted
from ..standard_input import StandardInput
from .lines import Block, Place, block_at, cut_blocks, is_plain


class TextSource(Source):
    """Counting notes where a plain file's blocks lie. From then on, each is read by the thread that parses it."""

    _places: list[tuple[Place, int]] | None = None  # with their numbers of rows

    def _parse(self, block: Block, columns: Sequence[str], numeric: Collection[str]) -> Chunk:
        raise NotImplementedError

    def _cut(self, lines: Block, is_last: bool) -> tuple[Block, int]:
        """The format's `Cutter`."""
        return lines, len(lines.text)

    def _rows_among(self, records: Block) -> Block:
        return records.filled()

    def _blocks(self, hasher: Any = None) -> Generator[tuple[Block, Place], None, None]:
        for records, place in cut_blocks(self.path, self.form.reading.encoding, self._cut, hasher):
            if len((rows := self._rows_among(records)).ends):
                yield rows, place

    def count_rows(self) -> int | None:
        if isinstance(self.path, StandardInput):
            return None
        hasher = new_hasher()
        places = [(place, len(block.ends)) for block, place in self._blocks(hasher)]
        self.counted_digest = hasher.hexdigest()
        self._places = places if is_plain(self.path, self.form.reading.encoding) else None
        return sum(rows for _, rows in places)

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = (), is_wanted: Wanted | None = None
    ) -> Iterator[Piece]:
        parse = functools.partial(self._parse, columns=columns, numeric=numeric)
        if self._places is None:
            return (block.piece(parse) for block, _ in self._blocks())
        return (Piece(rows, functools.partial(self._parse_at, place, parse)) for place, rows in self._places)

    def _parse_at(self, place: Place, parse: Callable[[Block], Chunk]) -> Chunk:
        return parse(self._rows_among(block_at(self.path, place, self._cut)))
