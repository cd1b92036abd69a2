"""The folders that the saves of a snapshot leave on disk.

Each save of a name is a generation. It has the folder `snapshots/<name>/<number>/` in each shard, and a later save has
a higher number. A folder's manifest is a draft until the save is committed, as `catalog.py` describes.
"""

import contextlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..._io.files import children, sync
from . import manifest
from .paths import SNAPSHOTS, TablePath, shard_folders


@dataclass(frozen=True)
class Generation:
    number: int
    folders: list[Path]  # those that this process can see, which may not be all

    def finished_folders(self) -> list[Path]:
        """Return the folders that have a manifest, or none at all while any folder still has a draft."""
        if any((folder / manifest.DRAFT_NAME).exists() for folder in self.folders):
            return []
        return [folder for folder in self.folders if (folder / manifest.FILE_NAME).exists()]

    def remove(self) -> None:
        """Turn the manifests back into drafts first, so that what a crash leaves is unfinished and not damaged."""
        for folder in self.folders:
            if (folder / manifest.FILE_NAME).exists():
                os.replace(folder / manifest.FILE_NAME, folder / manifest.DRAFT_NAME)
                sync(folder)
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):  # the name's folder may hold another generation, or OneFlow's files
                folder.parent.rmdir()


def generations_of(path: TablePath, name: str) -> list[Generation]:
    """Return a name's generations, finished or not, newest first."""
    folders: dict[int, list[Path]] = {}
    for shard in shard_folders(path):
        for folder in children(shard / SNAPSHOTS / name):
            if folder.name.isdecimal():
                folders.setdefault(int(folder.name), []).append(folder)
    return [Generation(number, folders[number]) for number in sorted(folders, reverse=True)]


def remove_quietly(generations: list[Generation]) -> None:
    """Remove what the disk allows. Readers ignore what stays, and the next writer clears it."""
    for generation in generations:
        with contextlib.suppress(OSError):
            generation.remove()


def names_with_folders(path: TablePath) -> list[str]:
    """Return every name that a save has begun under, finished or not."""
    names = {folder.name for shard in shard_folders(path) for folder in children(shard / SNAPSHOTS)}
    return sorted(name for name in names if not name.startswith("."))
