"""Where a table's shards and snapshots are."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from ..._io.files import PathLike, children
from ..errors import OptionError

TablePath: TypeAlias = PathLike | Sequence[PathLike]  # the shards' parent, one shard's folder, or all of them
SHARD_NAME = re.compile(r"(\d+)-(\d+)")
SNAPSHOTS = "snapshots"
_MAX_NAME_BYTES = 200


def shard_name(rank: int, shards: int) -> str:
    return f"{rank:0{len(str(shards))}d}-{shards}"


def shard_folders(path: TablePath) -> list[Path]:
    """Return the shard folders at a path, of every rank count."""
    if not isinstance(path, str | os.PathLike):
        return [Path(folder) for folder in path]
    shards = [child for child in children(Path(path)) if SHARD_NAME.fullmatch(child.name)]
    return shards or [Path(path)]


def show(path: TablePath) -> str:
    return os.fspath(path) if isinstance(path, str | os.PathLike) else ", ".join(str(part) for part in path)


def check_snapshot_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name):
        raise OptionError(
            f"{name!r} cannot name a snapshot. Use a string with no slash or control character, and no leading dot."
        )
    if len(os.fsencode(name)) > _MAX_NAME_BYTES:
        raise OptionError(f"A snapshot's name is limited to {_MAX_NAME_BYTES} bytes, but got {name[:20]!r}...")
