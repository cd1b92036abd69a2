"""File operations that survive a crash, and JSON documents that notice damage."""

import contextlib
import fcntl
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from .errors import DamagedFileError, NewerFormatError

MAX_DOCUMENT_BYTES = 64 << 20


def new_id() -> str:
    return uuid.uuid4().hex


def write_at(descriptor: int, data: Any, offset: int) -> None:
    remaining = memoryview(data).cast("B")
    while remaining:
        written = os.pwrite(descriptor, remaining, offset)
        remaining, offset = remaining[written:], offset + written


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's list of names, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Create a folder and its missing parents, durably."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        try:
            sync(path.parent)
        except OSError:
            path.rmdir()  # or a retry would take it for durable
            raise


@contextlib.contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Make a folder, and wait until no other process is inside this block for it."""
    make_folder(folder)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems lock no folders
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def replace_file(path: Path, data: bytes) -> None:
    """Write a file so that it is whole or unchanged after a crash."""
    draft = path.with_name(f".{path.name}.{new_id()}")
    try:
        with draft.open("xb", buffering=0) as file:
            write_at(file.fileno(), data, 0)
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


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


def check_version(path: Path, found: int, known: int) -> None:
    if found > known:
        raise NewerFormatError(
            f"{path} has format version {found}, which is newer than this release's {known}. Upgrade one-embedding."
        )
