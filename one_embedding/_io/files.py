"""File operations that survive a crash."""

import hashlib
import os
import re
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import xxhash

if TYPE_CHECKING:
    from .remote import RemotePath

PathLike: TypeAlias = str | os.PathLike[str]
ID_PATTERN = "[0-9a-f]{32}"


def children(folder: Path) -> list[Path]:
    """List a folder that may be absent, or may vanish meanwhile."""
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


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
            path.rmdir()  # otherwise a retry would find the folder, and skip the sync
            raise


def replace_file(path: Path, data: bytes | memoryview) -> None:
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


def remove_drafts(path: Path) -> None:
    """Remove what a killed `replace_file` of this path left."""
    for sibling in path.parent.glob(".*"):
        if re.fullmatch(rf"\.{re.escape(path.name)}\.{ID_PATTERN}", sibling.name):
            sibling.unlink()


def new_hasher() -> Any:
    return xxhash.xxh3_64()


def digest_of(path: "Path | RemotePath") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, new_hasher).hexdigest()
