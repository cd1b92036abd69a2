"""LMDB and serving exports: folders that are read, with no lock, while new versions are written into them.

`export.json` lists LMDB files, later ones winning. Other programs read only the first, `data.mdb`, so a version that
replaces that file has to switch it and the index at one moment. Both are therefore prepared in the folder `INCOMING`:

    rows written   INCOMING/data.mdb                          the old version counts
    index written  INCOMING/data.mdb, INCOMING/export.json    the old version counts
    committed      INCOMING/export.json                       the rename of `data.mdb` was the commit
    settled        nothing                                    the index has followed

Readers find the index through `index_of`. The next writer settles what a killed one left. No file is changed in place.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._io.documents import PLAIN_NAME, check_members, open_one_version, read_document, write_document
from .._io.errors import DamagedFileError
from .._io.files import ID_PATTERN, children, digest_of, make_folder, new_id, replace_file, sync
from ..store.protocols import Located
from ..store.rows import MAX_ROW_FLOATS, Rows
from . import lmdb_file
from .sorting import aligned

INDEX, FIRST_FILE, INCOMING = "export.json", "data.mdb", ".export.next"
VERSION = 3
_KIND = "one-embedding lmdb export"
_PLAIN = {"kind": "lmdb", "encoding": "float32", "base_id": None, "dense": None}  # what version 1 always is
_OWN_FILE = re.compile(rf"data-{ID_PATTERN}\.mdb|dense-{ID_PATTERN}\.safetensors|\.link")
_MAX_ROWS = 2**48
_MEMBERS = {
    **dict.fromkeys(("kind", "encoding", "snapshot_id"), str),
    **dict.fromkeys(("dim", "rows", "step"), int),
    **dict.fromkeys(("base_id", "key_space"), str | None),
}
_DENSE = {"file": str, "digest": str}


def index_of(folder: Path) -> Path:
    """Return the index of the version that counts."""
    incoming = folder / INCOMING
    is_committed = (incoming / INDEX).is_file() and not (incoming / FIRST_FILE).exists()
    return incoming / INDEX if is_committed else folder / INDEX


def is_export(path: Path) -> bool:
    return index_of(path).is_file()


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
        if len((rows := rows if keep_deletions else rows.take(~lmdb_file.is_deleted(rows))).keys):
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


def read_note(folder: Path) -> dict[str, Any]:
    """Return an export's index, checked, with its `files` listed in either version of the format."""
    note = {**_PLAIN, **read_document(index_of(folder), _KIND, VERSION)}
    return {**note, "files": _checked_entries(folder / INDEX, note)}


class Version:
    """The export as it was when this was opened."""

    def __init__(self, folder: Path, verified: bool = False) -> None:
        """LMDB trusts its files, so those that are `verified` are read through before it sees them."""
        self.folder, self.note = folder, read_note(folder)
        self.entries = self.note.pop("files")
        self.dim, self.rows = self.note["dim"], self.note["rows"]
        if verified:
            self.verify()
        self.files = [lmdb_file.LmdbFile.open(folder, entry, stored_width(self.note)) for entry in self.entries]
        self.dense = self.note["dense"] and self._checked(self.note["dense"]).read_bytes()

    @classmethod
    def open(cls, folder: Path, verified: bool = False) -> "Version":
        """Open an export that another process may be writing to."""
        return open_one_version(lambda: index_of(folder), lambda: cls(folder, verified))

    def check_whole(self) -> None:
        if self.note["base_id"] is not None:
            raise ValueError(
                f"{self.folder} is a delta. Apply it to its base with `one-embedding table apply`, and open that."
            )

    def serves_other_programs(self) -> bool:
        """Say whether `data.mdb` holds the first file's rows. Some releases gave that file another name, and a link."""
        usual, first = self.folder / FIRST_FILE, self.folder / self.entries[0]["file"]
        return usual.is_file() and (usual.samefile(first) or digest_of(usual) == self.entries[0]["digest"])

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
            slots[places] = np.where(lmdb_file.is_deleted(rows), -2, sum(map(len, parts)) + np.arange(len(places)))
            parts.append(rows.values)
            waiting = waiting[slots[waiting] == -1]
        values = _decoded(np.concatenate(parts), self.note)
        return Located(values, np.zeros((len(values), 2), np.uint32), slots.clip(-1))


def replace_version(
    folder: Path, note: Mapping[str, Any], kept: list[dict[str, Any]], most_rows: int, ordered: Iterable[Rows],
    dense: bytes | None,
) -> None:  # fmt: skip
    """Commit a version made of the files `kept` and a new one with the `ordered` rows. The caller has the lock."""
    incoming = folder / INCOMING
    try:
        make_folder(incoming)
        rows_file = folder / f"data-{new_id()}.mdb" if kept else incoming / FIRST_FILE
        body = {
            **note,
            "files": [*kept, lmdb_file.write(rows_file, stored_width(note), most_rows, ordered)],
            "dense": None,
        }
        if dense is not None:
            name = f"dense-{new_id()}.safetensors"
            replace_file(incoming / name, dense)
            os.replace(incoming / name, folder / name)
            body["dense"] = {"file": name, "digest": digest_of(folder / name)}
        sync(folder)
        _write_index(incoming / INDEX, body)  # with files `kept`, this is the commit
        if not kept:
            os.replace(rows_file, folder / FIRST_FILE)
    except BaseException:
        with contextlib.suppress(OSError):  # the next writer tries again
            settle(folder)
        raise
    settle(folder)


def _write_index(path: Path, body: dict[str, Any]) -> None:
    """Use the first version of the format that will do, so that older servers can go on reading."""
    first, *overlays = body["files"]
    if not overlays and all(body[key] == plain for key, plain in _PLAIN.items()):
        old = {key: value for key, value in {**body, **first}.items() if key not in (*_PLAIN, "files", "file")}
        write_document(path, _KIND, 1, old)
    else:
        write_document(path, _KIND, VERSION if "model_version" in body else 2, body)


def settle(folder: Path) -> bool:
    """Finish a write that was committed, or undo one that was not, and say if it was. The caller has the lock."""
    incoming = folder / INCOMING
    if not incoming.is_dir():
        return False
    is_committed = index_of(folder) == incoming / INDEX
    if is_committed:
        sync(folder)
        os.replace(incoming / INDEX, folder / INDEX)
        sync(folder)
    else:
        (incoming / INDEX).unlink(missing_ok=True)  # first, since without the rows beside it, it would count
    sync(incoming)
    with contextlib.suppress(DamagedFileError):  # then nothing says which files are needed
        _remove_unused_files(folder)
    shutil.rmtree(incoming)
    return is_committed


def _remove_unused_files(folder: Path) -> None:
    note = read_note(folder) if is_export(folder) else {"files": [], "dense": None}
    needed = {entry["file"] for entry in (*note["files"], note["dense"]) if entry}
    for path in children(folder):
        if _OWN_FILE.fullmatch(path.name) and path.name not in needed:
            path.unlink()
