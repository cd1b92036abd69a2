"""The manifest: what one shard of a snapshot consists of."""

import re
import time
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ..kernels import codes
from .errors import DamagedFileError
from .files import check_version, new_id, read_document, write_document
from .initializers import GENERATOR_VERSION
from .rows import MAX_ROW_FLOATS, ROW_DTYPES, RowLayout
from .segment import SegmentEntry
from .spec import KEY_HASH_VERSION

FILE_NAME = "manifest.json"
DRAFT_NAME = "manifest.draft"
VERSION = 1
_KIND = "one-embedding snapshot"
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,200}")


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
        body = {"row_dtype": "float32", **read_document(path, _KIND, VERSION)}
        try:
            shared = {entry.name: body[entry.name] for entry in fields(Description)}
            description = Description(**{**shared, "state": tuple(shared["state"])})
            segments = [SegmentEntry(**entry) for entry in body["segments"]]
            manifest = cls(description, body["shard"], body["shards"], body["rows"], segments, body["files"])
            sound = manifest._is_sound()
        except (KeyError, TypeError) as error:
            raise DamagedFileError(f"{path} is damaged: a field is missing or malformed ({error}).") from error
        if not sound:
            raise DamagedFileError(f"{path} is damaged: it holds an impossible number or file name.")
        check_version(path, description.key_hash_version, KEY_HASH_VERSION)
        check_version(path, description.generator_version, GENERATOR_VERSION)
        return manifest

    def _is_sound(self) -> bool:
        shared = self.description
        counts = [shared.dim, shared.step, shared.key_hash_version, shared.generator_version]
        counts += [self.shard, self.shards, self.rows]
        counts += [count for entry in self.segments for count in (entry.records, entry.deletions)]
        names = [entry.file for entry in self.segments] + [entry["file"] for entry in self.files]
        return (
            all(type(count) is int and count >= 0 for count in counts)
            and all(_PLAIN_NAME.fullmatch(name) for name in names)
            and all(re.fullmatch("[0-9a-f]{16}", entry.digest) for entry in self.segments)
            and 0 < shared.layout.width <= MAX_ROW_FLOATS
            and shared.step <= codes.MAX_USAGE
            and shared.key_type in ("int32", "int64")
            and shared.row_dtype in ROW_DTYPES
            and self.shard < self.shards
            and self.rows <= sum(entry.records for entry in self.segments)
        )
