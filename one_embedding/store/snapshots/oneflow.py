"""Reading OneFlow's persistent tables. `docs/format.md` describes the files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..._io.errors import DamagedFileError
from ..._io.files import children
from ...kernels import backend
from ...kernels.arrays import Array
from ..rows import MAX_ROW_FLOATS, RowLayout, Rows
from .manifest import Description
from .paths import SHARD_NAME, SNAPSHOTS, TablePath, shard_folders, shard_name, show

LISTING = "LIST"
SIZE_FILES = ("KEY_SIZE", "VALUE_SIZE", "PHYSICAL_BLOCK_SIZE", "NUM_LOGICAL_BLOCKS_PER_CHUNK")
OWN_PATH = re.compile(  # of each file and folder under a table's path
    rf"\d+-\d+(/(LOCK|{'|'.join(SIZE_FILES)}|keys(/key-\d+)?|values(/value-\d+)?"
    rf"|{SNAPSHOTS}(/[^/]+(/({LISTING}|index-\d+))?)?))?"
)
_CHUNK_BYTES = 2**32
_MAX_BATCH_ROWS = 65536
_MAX_LISTING_BYTES = 1 << 20


@dataclass(frozen=True)
class Geometry:
    """The numbers in a shard's size files, in their order."""

    key_bytes: int
    row_bytes: int
    physical_block_bytes: int
    blocks_per_chunk: int

    @classmethod
    def standard(cls, key_type: str, width: int, physical_block_bytes: int) -> "Geometry":
        sizes = np.dtype(key_type).itemsize, 4 * width, physical_block_bytes
        return cls(*sizes, _CHUNK_BYTES // cls(*sizes, 0).block_bytes)

    @classmethod
    def read(cls, shard: Path) -> "Geometry":
        numbers = []
        for path in (shard / name for name in SIZE_FILES):
            text = path.read_bytes() if path.is_file() and path.stat().st_size < 32 else b""
            if not text.strip().isdigit():
                raise DamagedFileError(f"{path} is missing or damaged: it should hold one number.")
            numbers.append(int(text))
        found = cls(*numbers)
        if not (
            found.key_bytes in (4, 8)
            and found.row_bytes in range(4, 4 * MAX_ROW_FLOATS + 1, 4)
            and 0 < found.physical_block_bytes <= _CHUNK_BYTES
            and 0 < found.blocks_per_chunk * found.block_bytes <= _CHUNK_BYTES
        ):
            raise DamagedFileError(f"{shard} is damaged: its size files hold impossible numbers, {numbers}.")
        return found

    @property
    def block_bytes(self) -> int:
        return -(-self.row_bytes // self.physical_block_bytes) * self.physical_block_bytes

    @property
    def rows_per_block(self) -> int:
        return self.block_bytes // self.row_bytes

    @property
    def rows_per_chunk(self) -> int:
        return self.rows_per_block * self.blocks_per_chunk


def key_file(shard: Path, chunk: int) -> Path:
    return shard / "keys" / f"key-{chunk:012d}"


def value_file(shard: Path, chunk: int) -> Path:
    return shard / "values" / f"value-{chunk:012d}"


def names_on_disk(path: TablePath) -> list[str]:
    folders = (folder for shard in shard_folders(path) for folder in children(shard / SNAPSHOTS))
    return sorted({folder.name for folder in folders if (folder / LISTING).is_file()})


def _shards_with(path: TablePath, name: str) -> list[Path]:
    """Return all the shards of a snapshot that at least one has. Only their folders' names tell how many there are."""
    shards = shard_folders(path)
    holders = [shard for shard in shards if (shard / SNAPSHOTS / name / LISTING).is_file()]
    if isinstance(path, str | os.PathLike) and shards != [Path(path)]:
        counts = sorted({int(match[2]) for shard in holders if (match := SHARD_NAME.fullmatch(shard.name))})
        if len(counts) > 1:
            raise ValueError(
                f"{show(path)} has a OneFlow snapshot {name!r} for each of the rank counts {counts}. "
                "Move the shard folders of one count to a path of their own."
            )
        shards = [Path(path) / shard_name(rank, counts[0]) for rank in range(min(counts[0], len(holders) + 1))]
    for shard in shards:
        if shard not in holders:
            raise DamagedFileError(f"Snapshot {name!r} in {show(path)} is missing the shard {shard.name}.")
    return shards


def _index_files(shard: Path, name: str) -> list[Path]:
    listing = shard / SNAPSHOTS / name / LISTING
    lines = listing.read_bytes().split() if listing.stat().st_size <= _MAX_LISTING_BYTES else [b""]
    if not all(re.fullmatch(rb"index-\d{12}", line) for line in lines) or len(set(lines)) < len(lines):
        raise DamagedFileError(f"{listing} is damaged: it should name each index file once.")
    paths = [listing.with_name(line.decode()) for line in lines]
    for path in paths:
        if not path.is_file() or path.stat().st_size % 8:
            raise DamagedFileError(f"{path} is missing or cut short.")
    return paths


def _read_at(path: Path, offsets: Array, out: np.ndarray) -> np.ndarray:
    if not path.is_file():
        raise DamagedFileError(f"{path} is missing. Restore it from a copy.")
    with path.open("rb", buffering=0) as file:
        if backend("cpu").read_scattered(np.full(len(offsets), file.fileno()), offsets, out) >= 0:
            raise DamagedFileError(f"{path} is cut short or unreadable: a row that the snapshot lists is not in it.")
    return out


class OneFlowSnapshot:
    """Its rows come in the order in which OneFlow's own reader gives them."""

    def __init__(self, path: TablePath, name: str) -> None:
        self.label = f"OneFlow's snapshot {name!r} in {show(path)}"
        self.shards = [(shard, Geometry.read(shard), _index_files(shard, name)) for shard in _shards_with(path, name)]
        first, geometry, _ = self.shards[0]
        if len({(other.key_bytes, other.row_bytes) for _, other, _ in self.shards}) > 1:
            raise DamagedFileError(f"The shards of {self.label} differ in their key size or row width.")
        self.rows = sum(index.stat().st_size // 8 for _, _, indexes in self.shards for index in indexes)
        created = (first / SNAPSHOTS / name / LISTING).stat().st_mtime
        self.description = Description(
            geometry.row_bytes // 4, dim_is_known=False, created=created, key_type=f"int{8 * geometry.key_bytes}"
        )

    def scan(self) -> Iterator[Rows]:
        size = min(_MAX_BATCH_ROWS, RowLayout(self.description.dim).batch_rows)
        for shard, geometry, indexes in self.shards:
            for index in indexes:
                with index.open("rb") as file:
                    while len(slots := np.fromfile(file, "<i8", size)):
                        yield self._rows_at(shard, geometry, index, slots)

    replay = scan

    def _rows_at(self, shard: Path, geometry: Geometry, index: Path, slots: Array) -> Rows:
        chunk = int(index.name.removeprefix("index-"))
        if (slots // geometry.rows_per_chunk != chunk).any():
            raise DamagedFileError(f"{index} is damaged: it lists a row outside its chunk.")
        places = slots % geometry.rows_per_chunk
        blocks, within = np.divmod(places, geometry.rows_per_block)
        keys = np.empty(len(slots), self.description.key_type)
        values = np.empty((len(slots), self.description.dim), np.float32)
        return Rows.unused(
            _read_at(key_file(shard, chunk), places * geometry.key_bytes, keys),
            _read_at(value_file(shard, chunk), blocks * geometry.block_bytes + within * geometry.row_bytes, values),
        )
