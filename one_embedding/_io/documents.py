"""JSON documents that notice damage. A checksum can be forged, so readers also check what the members hold."""

import json
import os
import re
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from .errors import DamagedFileError, NewerFormatError
from .files import replace_file

MAX_DOCUMENT_BYTES = 64 << 20
PLAIN_NAME = re.compile(r"\w[\w.-]{0,200}", re.ASCII)  # a file name that cannot lead out of its folder
_OPEN_ATTEMPTS = 50
T = TypeVar("T")


def _checksum(document: dict[str, Any]) -> str:
    return xxhash.xxh64_hexdigest(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())


def write_document(path: Path, kind: str, version: int, body: dict[str, Any]) -> None:
    document = json.loads(json.dumps({"format": kind, "version": version, **body}, allow_nan=False))
    text = json.dumps({**document, "checksum": _checksum(document)}, indent=1).encode()
    if len(text) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"{path} would be over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB. Keep bulk data in arrays.")
    replace_file(path, text)


def read_document(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Return the body of a document written by `write_document`, in `version` or an earlier one."""
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise DamagedFileError(f"{path} is damaged: it is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB.")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(f"{path} is damaged or cut short: {error}.") from error
    if not isinstance(document, dict) or document.get("format") != kind or type(document.get("version")) is not int:
        raise DamagedFileError(f"{path} is damaged: it is not a {kind} file.")
    check_version(path, document["version"], version)
    if document.pop("checksum", None) != _checksum(document):
        raise DamagedFileError(f"{path} is damaged: its checksum does not match its contents.")
    del document["format"], document["version"]
    return document


def stamp_of(path: Path | str) -> tuple[int, ...] | None:
    """Return a value that changes whenever the file is replaced, or None if the file is absent."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def open_one_version(find_index: Callable[[], Path], open_files: Callable[[], T]) -> T:
    """Open files that belong together, with no lock. If their index was replaced meanwhile, open them again."""
    for _ in range(_OPEN_ATTEMPTS):
        index = find_index()
        before = stamp_of(index)
        try:
            opened = open_files()
        except OSError:
            if (find_index(), stamp_of(index)) == (index, before):  # an index that moves into place keeps its stamp
                raise
            continue
        if stamp_of(find_index()) == before:
            return opened
    raise OSError(f"{find_index()} changes faster than it can be opened.")


def check_version(path: Path, found: int, known: int) -> None:
    if found > known:
        raise NewerFormatError(
            f"{path} has format version {found}, which is newer than this release's {known}. Upgrade one-embedding."
        )


def _fits(value: Any, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return any(_fits(value, part) for part in parts)
    if origin in (list, tuple, Sequence):
        return isinstance(value, list) and all(_fits(item, parts[0]) for item in value)
    if origin in (dict, Mapping):
        return isinstance(value, dict) and all(
            _fits(key, parts[0]) and _fits(item, parts[1]) for key, item in value.items()
        )
    if isinstance(kind, dict):
        return isinstance(value, dict) and all(name in value and _fits(value[name], kind[name]) for name in kind)
    if isinstance(kind, list):
        return isinstance(value, list) and all(_fits(item, kind[0]) for item in value)
    if kind is float and type(value) is int:
        return abs(value) <= sys.float_info.max
    return kind is Any or type(value) is kind


def check_members(path: Path, body: Mapping[str, Any], kinds: Mapping[str, Any]) -> None:
    """Check that `body` has each member of `kinds`, with the type given there.

    A type is an annotation such as `str | None`, a dict of types for an object, or `[type]` for a list.
    """
    for name, kind in kinds.items():
        if name not in body or not _fits(body[name], kind):
            raise DamagedFileError(f"{path} is damaged: its member {name!r} is missing or malformed.")
