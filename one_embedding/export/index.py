"""`export.json`, the index of an LMDB or serving export: what the export is, and which files hold it.

An index is written in the oldest format version that can express it, so that older servers can go on reading:

    1   a whole LMDB export of float32 rows, all in `data.mdb`
    2   adds serving exports, int8 rows, deltas, and several files of rows
    3   adds `model_version`, for a model that readers of version 2 would misread, and `totals_dim`
    4   adds a hash index for each file of rows, in a whole serving export whose `model_version` needs 3, and a
        retrieval model's `attachments`
"""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._io.documents import PLAIN_NAME, check_members, open_one_version, read_document, write_document
from .._io.errors import DamagedFileError
from ..store.rows import MAX_ROW_FLOATS
from .encoding import ENCODINGS, stored_width

INDEX = "export.json"
FIRST_FILE = "data.mdb"  # the name that LMDB opens in a folder, and so the only file that other programs read
INCOMING = ".export.next"  # the folder in which the next version is prepared

Lineage = dict[str, list[list[str]]]  # from `lineage.lineage_of`

_DOCUMENT = "one-embedding lmdb export"
_NEWEST_FORMAT = 4
_IMPLIED_BY_FORMAT_1 = {"kind": "lmdb", "encoding": "float32", "base_id": None, "dense": None}
_MAX_ROWS = 2**48
_COMMON_MEMBERS = {
    **dict.fromkeys(("kind", "encoding", "snapshot_id"), str),
    **dict.fromkeys(("dim", "rows", "step"), int),
    **dict.fromkeys(("base_id", "key_space"), str | None),
    **dict.fromkeys(("table_id", "key_type"), str),
    **dict.fromkeys(("export_version", "model_version", "totals_dim"), int),
    "lineage": Lineage,
}
_LMDB_MEMBERS = {"dense": type(None)}
_SERVING_MEMBERS = {"dense": {"file": str, "digest": str}, "model": {}, "table": {}}
_ATTACHED_MEMBERS = {"name": str, "file": str, "digest": str}
_FILES_MEMBERS = {name: [{"file": str, "size": int, "digest": str}] for name in ("files", "hash_indexes")}


def index_of(folder: Path) -> Path:
    """Return the path of the current version's index. `commit.py` explains when that is still in `INCOMING`."""
    incoming = folder / INCOMING
    is_committed = (incoming / INDEX).is_file() and not (incoming / FIRST_FILE).exists()
    return incoming / INDEX if is_committed else folder / INDEX


def is_export(path: Path) -> bool:
    """Say whether `path` is an LMDB or serving export, or a delta of one."""
    return index_of(path).is_file() or (path / INDEX).is_file()  # a writer may move it from the one to the other


@dataclass(frozen=True)
class RowsFile:
    """An LMDB file, or a hash index, in the export's folder."""

    file: str
    size: int
    digest: str


@dataclass(frozen=True)
class DenseFile:
    """The safetensors file that holds a serving export's dense weights."""

    file: str
    digest: str


@dataclass(frozen=True)
class AttachedFile:
    """An Arrow file that belongs to a serving export's model."""

    name: str
    file: str
    digest: str


@dataclass(frozen=True)
class ExportIndex:
    """One version of an export. The fields are named as in the file."""

    # The snapshot that was exported, as `keys_and_weights.origin_of` describes it.
    export_version: int
    rows: int  # in a delta, the number that the export has once the delta is applied
    dim: int
    table_id: str
    snapshot_id: str
    step: int
    key_type: str
    key_space: str | None

    kind: str  # "lmdb" or "serving"
    encoding: str
    model: dict[str, Any] = field(default_factory=dict)  # serving only: the run's description
    table: dict[str, Any] = field(default_factory=dict)  # serving only: the snapshot's `Description`
    model_version: int = 1  # the format version of `model`
    totals_dim: int = 0  # serving only: the float32 totals behind the model's rates, which follow each row's weights
    base_id: str | None = None  # in a delta, the `snapshot_id` of the export that it applies to
    files: tuple[RowsFile, ...] = ()  # if several hold a key, the last one counts
    dense: DenseFile | None = None  # serving only
    hash_indexes: tuple[RowsFile, ...] = ()  # one for each of `files`, or none
    attachments: tuple[AttachedFile, ...] = ()  # serving only
    lineage: Lineage = field(default_factory=dict)  # a hint, from format 3 on, which readers may pass over

    @property
    def wants_hash_indexes(self) -> bool:
        """An older model goes without, since servers that cannot read format 4 may be following its export."""
        return self.model_version > 1 and not self.is_delta

    @property
    def is_delta(self) -> bool:
        return self.base_id is not None

    @property
    def stored_width(self) -> int:
        """The size of an encoded row, in words of four bytes."""
        return stored_width(self.dim, self.encoding) + self.totals_dim

    @property
    def file_names(self) -> list[str]:
        """The names of all the files that this version needs."""
        entries = (*self.files, *self.hash_indexes, *self.attachments, self.dense)
        return [entry.file for entry in entries if entry is not None]

    @property
    def format_version(self) -> int:
        """The oldest version of the format that can express this index."""
        is_plain = self.kind == "lmdb" and self.encoding == "float32" and not self.is_delta
        if is_plain and self.file_names == [FIRST_FILE]:
            return 1
        if self.hash_indexes or self.attachments:
            return 4
        return 3 if self.model_version > 1 else 2

    @classmethod
    def read(cls, folder: Path) -> "ExportIndex":
        """Read and check the index of the current version, in any version of the format."""
        members: dict[str, Any] = {**_IMPLIED_BY_FORMAT_1, "model_version": 1, "totals_dim": 0}
        members |= {"hash_indexes": [], "attachments": [], "lineage": {}}
        members |= open_one_version(
            lambda: index_of(folder), lambda: read_document(index_of(folder), _DOCUMENT, _NEWEST_FORMAT)
        )
        return cls._from_members(folder / INDEX, members)

    @classmethod
    def _from_members(cls, path: Path, members: dict[str, Any]) -> "ExportIndex":
        if not members.get("files"):  # format 1 describes its one file at the top level
            members["files"] = [{"file": FIRST_FILE, "size": members.get("size"), "digest": members.get("digest")}]
        expected = {**_COMMON_MEMBERS, **(_SERVING_MEMBERS if members["kind"] == "serving" else _LMDB_MEMBERS)}
        check_members(path, members, {**expected, **_FILES_MEMBERS, "attachments": [_ATTACHED_MEMBERS]})
        fields = {name: members[name] for name in expected}
        for name in _FILES_MEMBERS:
            fields[name] = tuple(RowsFile(entry["file"], entry["size"], entry["digest"]) for entry in members[name])
        fields["attachments"] = tuple(AttachedFile(*map(one.get, _ATTACHED_MEMBERS)) for one in members["attachments"])
        if members["dense"] is not None:
            fields["dense"] = DenseFile(members["dense"]["file"], members["dense"]["digest"])
        index = cls(**fields)
        index._check_values(path)
        return index

    def _check_values(self, path: Path) -> None:
        if not all(PLAIN_NAME.fullmatch(name) for name in self.file_names):
            raise DamagedFileError(f"{path} is damaged: it names a file outside its folder.")
        is_known = self.kind in ("lmdb", "serving") and self.encoding in ENCODINGS
        is_known &= len(self.hash_indexes) in (0, len(self.files))
        is_narrow = 0 < self.dim <= MAX_ROW_FLOATS and 0 <= self.totals_dim <= MAX_ROW_FLOATS
        if not (is_known and is_narrow and 0 <= self.rows < _MAX_ROWS):
            raise DamagedFileError(f"{path} is damaged: it gives an impossible kind or size.")

    def write(self, path: Path) -> None:
        write_document(path, _DOCUMENT, self.format_version, self._members())

    def _members(self) -> dict[str, Any]:
        """Return what the file holds in this index's format version."""
        members = dataclasses.asdict(self)
        if self.kind != "serving":
            del members["model"], members["table"]
        if self.format_version < 3:
            del members["model_version"]
            members["lineage"] = {}
        for name in ("totals_dim", "hash_indexes", "attachments", "lineage"):
            if not members[name]:
                del members[name]
        if self.format_version == 1:
            for name in (*_IMPLIED_BY_FORMAT_1, "files"):
                del members[name]
            members |= {"size": self.files[0].size, "digest": self.files[0].digest}
        return members

    def summary(self) -> dict[str, Any]:
        """Return what `table info` shows: all but the model, with the files last."""
        first = {"format": self.kind, "encoding": self.encoding, "base_id": self.base_id}
        left_out = ("kind", "model", "table", "dense", "files", "hash_indexes", "attachments", "lineage")
        rest = {name: value for name, value in self._members().items() if name not in left_out}
        return {**first, **rest, "files": [dataclasses.asdict(entry) for entry in self.files]}
