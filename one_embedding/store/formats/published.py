"""A folder of LMDB files that readers follow while deltas are applied to it.

`export.json` lists the files, later ones winning, and is replaced last. So a reader sees one whole version or the next.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..documents import PLAIN_NAME, check_members, read_document, write_document
from ..errors import DamagedFileError
from ..files import digest_of, new_id, replace_file
from ..protocols import Located
from ..rows import MAX_ROW_FLOATS, Rows
from . import lmdb
from .sorting import aligned

INDEX, FIRST_FILE = "export.json", "data.mdb"
VERSION = 2
_KIND = "one-embedding lmdb export"
_PLAIN = {"kind": "lmdb", "encoding": "float32", "base_id": None, "dense": None}  # what version 1 always is
_OPEN_ATTEMPTS, _MAX_ROWS = 50, 2**48
_MEMBERS = {
    **dict.fromkeys(("kind", "encoding", "snapshot_id"), str),
    **dict.fromkeys(("dim", "rows", "step"), int),
    **dict.fromkeys(("base_id", "key_space"), str | None),
}
_DENSE = {"file": str, "digest": str}


def is_export(path: Path) -> bool:
    return (path / INDEX).is_file()


def stored_width(note: Mapping[str, Any]) -> int:
    return int(note["dim"] if note["encoding"] == "float32" else 1 + -(-note["dim"] // 4))


def encoded(weights: np.ndarray, encoding: str) -> np.ndarray:
    """An int8 row is its float32 scale, and then a byte for each weight, padded to whole words."""
    if encoding == "float32":
        return weights
    scales = np.abs(weights).max(1, keepdims=True) / np.float32(127)
    if not np.isfinite(scales).all():
        raise ValueError("The table has weights that are not finite, which int8 cannot hold.")
    out = np.zeros((len(weights), 1 + -(-weights.shape[1] // 4)), np.float32)
    out[:, :1] = scales
    out.view(np.int8)[:, 4 : 4 + weights.shape[1]] = np.rint(weights / np.where(scales > 0, scales, 1)).clip(-127, 127)
    return out


def _decoded(words: np.ndarray, note: Mapping[str, Any]) -> np.ndarray:
    return words if note["encoding"] == "float32" else words.view(np.int8)[:, 4 : 4 + note["dim"]] * words[:, :1]


def merged(streams: list[Iterator[Rows]], keep_deletions: bool) -> Iterator[Rows]:
    """Join streams in order of key. Of a key's rows, that of the last stream counts."""
    for parts in aligned(streams):
        rows = Rows.join([part for part in reversed(parts) if part is not None])
        rows = rows.take(np.unique(rows.keys.view(np.uint64), return_index=True)[1])
        if len((rows := rows if keep_deletions else rows.take(~lmdb.is_deleted(rows))).keys):
            yield rows


def _checked_entries(index: Path, note: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Check a note, and return its files of rows."""
    entries = note.get("files") or [{"file": FIRST_FILE, "size": note.get("size"), "digest": note.get("digest")}]
    model = {"dense": _DENSE, "model": {}, "table": {}} if note["kind"] == "serving" else {"dense": type(None)}
    check_members(index, {**note, "files": entries}, {**_MEMBERS, **model, "files": [{**_DENSE, "size": int}]})
    if not all(PLAIN_NAME.fullmatch(entry["file"]) for entry in filter(None, [*entries, note["dense"]])):
        raise DamagedFileError(f"{index} is damaged: it names a file outside its folder.")
    known = note["kind"] in ("lmdb", "serving") and note["encoding"] in ("float32", "int8")
    if not (known and 0 < note["dim"] <= MAX_ROW_FLOATS and 0 <= note["rows"] < _MAX_ROWS):
        raise DamagedFileError(f"{index} is damaged: it gives an impossible kind or size.")
    return entries


class Version:
    """The export as it was when this was opened."""

    def __init__(self, folder: Path, verified: bool = False) -> None:
        """LMDB trusts its files, so those that are `verified` are read through before it sees them."""
        self.folder, self.note = folder, {**_PLAIN, **read_document(folder / INDEX, _KIND, VERSION)}
        self.entries = _checked_entries(folder / INDEX, self.note)
        self.dim, self.rows = self.note["dim"], self.note["rows"]
        if verified:
            self.verify()
        self.files = [lmdb.LmdbFile.open(folder, entry, stored_width(self.note)) for entry in self.entries]
        self.dense = self.note["dense"] and self._checked(self.note["dense"]).read_bytes()

    def _all_entries(self) -> list[dict[str, Any]]:
        return [*self.entries, *filter(None, [self.note["dense"]])]

    def _checked(self, entry: Mapping[str, Any]) -> Path:
        if not (path := self.folder / entry["file"]).is_file() or digest_of(path) != entry["digest"]:
            raise DamagedFileError(f"{path} is damaged: it is missing, or its checksum does not match.")
        return path

    def verify(self, first: int = 0) -> None:
        for entry in self.entries[first:]:
            self._checked(entry)

    def scan(self) -> Iterator[Rows]:
        """Yield the rows as stored, in order of key."""
        return merged([file.scan() for file in self.files], keep_deletions=False)

    def get(self, keys: np.ndarray, ahead: bool = False) -> Located:
        """Return the weights of distinct keys."""
        slots, order = np.full(len(keys), -1), np.argsort(keys)
        parts: list[np.ndarray] = []
        waiting = order
        for file in reversed(self.files):
            rows = file.find(keys[waiting])
            places = order[np.searchsorted(keys, rows.keys, sorter=order)]
            slots[places] = np.where(lmdb.is_deleted(rows), -2, sum(map(len, parts)) + np.arange(len(places)))
            parts.append(rows.values)
            waiting = waiting[slots[waiting] == -1]
        values = _decoded(np.concatenate(parts), self.note)
        return Located(values, np.zeros((len(values), 2), np.uint32), slots.clip(-1))


class Follower:
    """Gives the newest version of an export, for the price of one `stat`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._known = self._open()
        if self._known[1].note["base_id"] is not None:
            raise ValueError(
                f"{folder} is a delta. Apply it to its base with `one-embedding table apply`, and open that."
            )
        self.dim = self._known[1].dim

    def _stamp(self) -> tuple[int, ...]:
        status = (self._folder / INDEX).stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _open(self) -> tuple[tuple[int, ...], Version]:
        for _ in range(_OPEN_ATTEMPTS):
            stamp = self._stamp()
            try:
                version = Version(self._folder)
            except OSError:
                if self._stamp() == stamp:  # otherwise a delta has retired its files meanwhile
                    raise
                continue
            if self._stamp() == stamp:
                return stamp, version
        raise OSError(f"{self._folder} changes faster than it can be opened.")

    def current(self) -> Version:
        with contextlib.suppress(FileNotFoundError):  # the folder is being replaced, or has gone
            if self._stamp() != self._known[0]:
                self._known = self._open()
        return self._known[1]

    @property
    def rows(self) -> int:
        return int(self.current().rows)

    def get(self, keys: np.ndarray) -> Located:
        return self.current().get(keys)


def write_file(
    folder: Path, note: Mapping[str, Any], most_rows: int, ordered: Iterable[Rows], first: bool
) -> dict[str, Any]:
    return lmdb.write(
        folder / (FIRST_FILE if first else f"data-{new_id()}.mdb"), stored_width(note), most_rows, ordered
    )


def commit(folder: Path, note: Mapping[str, Any], entries: list[dict[str, Any]], dense: bytes | None) -> None:
    """Make these files the export's new version."""
    body = {**note, "files": entries, "dense": None}
    if dense is not None:
        replace_file(path := folder / f"dense-{new_id()}.safetensors", dense)
        body["dense"] = {"file": path.name, "digest": digest_of(path)}
    if [entry["file"] for entry in entries] == [FIRST_FILE] and all(
        body[key] == plain for key, plain in _PLAIN.items()
    ):
        old = {key: value for key, value in {**body, **entries[0]}.items() if key not in (*_PLAIN, "files", "file")}
        write_document(folder / INDEX, _KIND, 1, old)
    else:
        write_document(folder / INDEX, _KIND, VERSION, body)


def tidy(folder: Path) -> None:
    """Remove what the current version does not need. Other programs find its first file under the usual name."""
    entries = Version(folder)._all_entries()
    for path in (*folder.glob("data-*.mdb"), *folder.glob("dense-*.safetensors"), *folder.glob(".link")):
        if path.name not in [entry["file"] for entry in entries]:
            path.unlink()
    if not (folder / FIRST_FILE).samefile(first := folder / entries[0]["file"]):
        os.link(first, folder / ".link")
        os.replace(folder / ".link", folder / FIRST_FILE)
