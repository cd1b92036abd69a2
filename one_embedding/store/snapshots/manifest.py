"""The manifest: what one shard of a snapshot consists of."""

import re
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_type_hints

from ..._io.documents import PLAIN_NAME, check_members, check_version, read_document, write_document
from ..._io.errors import DamagedFileError
from ..._io.files import new_id
from ...kernels import codes
from ..initializers import GENERATOR_VERSION
from ..limits import ROW_DTYPES
from ..rows import MAX_ROW_FLOATS, RowLayout
from ..spec import KEY_HASH_VERSION, KEY_SPACES
from .segment import SegmentEntry

FILE_NAME = "manifest.json"
DRAFT_NAME = "manifest.draft"
VERSION = 1
_KIND = "one-embedding snapshot"
_LAST_SECOND = 253_402_300_799  # of the year 9999


@dataclass(frozen=True)
class Description:
    """What all shards of a snapshot share. A table that no module wrote has None for a module's settings."""

    dim: int
    state: tuple[str, ...] = ()
    dim_is_known: bool = True  # if not, `dim` is a whole row's width, and some of it may be optimizer state
    table_id: str = field(default_factory=new_id)
    snapshot_id: str = field(default_factory=new_id)
    parent_id: str | None = None
    created: float = field(default_factory=time.time)
    step: int = 0
    key_type: str = "int64"
    key_space: str | None = None
    seed: int | None = None
    column_dims: list[int] | None = None
    initializers: list[list[dict[str, Any]]] | None = None
    padding_idx: int | None = None
    key_hash_version: int = KEY_HASH_VERSION
    generator_version: int = GENERATOR_VERSION
    row_dtype: str = "float32"

    @property
    def layout(self) -> RowLayout:
        return RowLayout(self.dim, self.state, self.row_dtype)

    @property
    def stored_key_type(self) -> str:
        """The type that the keys fit: under `per_table` they also hold their table's number."""
        return "int64" if self.key_space == "per_table" else self.key_type

    @classmethod
    def read(cls, path: Path, members: dict[str, Any]) -> "Description":
        """Take a description from the members of the document at `path`."""
        members = {"row_dtype": "float32", **members}
        check_members(path, members, _SHARED)
        members["state"] = tuple(members["state"])
        described = cls(**{name: members[name] for name in _SHARED})
        check_version(path, described.key_hash_version, KEY_HASH_VERSION)
        check_version(path, described.generator_version, GENERATOR_VERSION)
        if not described._is_valid():
            raise DamagedFileError(f"{path} is damaged: it holds an impossible number or setting.")
        return described

    def _is_valid(self) -> bool:
        return (
            self.dim > 0
            and self.layout.width <= MAX_ROW_FLOATS
            and 0 <= self.step <= codes.MAX_USAGE
            and 0 <= self.created <= _LAST_SECOND
            and self.key_type in ("int32", "int64")
            and self.key_space in (None, *KEY_SPACES)
            and self.row_dtype in ROW_DTYPES
        )


@dataclass(frozen=True)
class Manifest:
    description: Description
    shard: int
    shards: int
    rows: int
    segments: list[SegmentEntry]
    files: list[dict[str, Any]] = field(default_factory=list)  # further files: `file`, `size` and XXH3 `digest`

    def write_draft(self, folder: Path) -> None:
        body = asdict(self)
        write_document(folder / DRAFT_NAME, _KIND, VERSION, {**body.pop("description"), **body})

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / FILE_NAME
        body = read_document(path, _KIND, VERSION)
        check_members(path, body, _MEMBERS)
        description = Description.read(path, body)
        segments = [SegmentEntry(**{name: entry[name] for name in _SEGMENT}) for entry in body["segments"]]
        manifest = cls(description, body["shard"], body["shards"], body["rows"], segments, body["files"])
        if not manifest._is_valid():
            raise DamagedFileError(f"{path} is damaged: it holds an impossible number or file name.")
        return manifest

    def _is_valid(self) -> bool:
        counts = [count for entry in self.segments for count in (entry.records, entry.deletions)]
        names = [entry.file for entry in self.segments] + [entry["file"] for entry in self.files]
        return (
            all(0 <= count < 2**63 for count in counts)
            and all(PLAIN_NAME.fullmatch(name) for name in names)
            and len(set(names)) == len(names)
            and all(re.fullmatch("[0-9a-f]{16}", entry.digest) for entry in self.segments)
            and 0 <= self.shard < self.shards
            and 0 <= self.rows <= sum(entry.records for entry in self.segments)
        )


_SHARED, _SEGMENT = get_type_hints(Description), get_type_hints(SegmentEntry)
_FILE = {"file": str, "size": int, "digest": str}
_MEMBERS = {"shard": int, "shards": int, "rows": int, "segments": [_SEGMENT], "files": [_FILE]}
