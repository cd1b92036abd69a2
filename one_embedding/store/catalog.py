"""Finding, committing and deleting the snapshots under a table's path.

A save writes `snapshots/<name>/<generation>/` in each shard, the manifest last. The newest generation that has all its
manifests is the snapshot, so a crash at any point leaves the old one or the new one.
"""

import contextlib
import dataclasses
import shutil
from pathlib import Path

import xxhash

from . import manifest
from .errors import DamagedFileError, SnapshotNotFoundError
from .files import make_folder, sync
from .manifest import Manifest
from .paths import SNAPSHOTS, TablePath, check_snapshot_name, children, shard_folders, shard_name, show
from .rows import BATCH_BYTES
from .segment import Segment
from .snapshot import Shard, Snapshot

_OPEN_ATTEMPTS = 20


def _generations(path: TablePath, name: str) -> dict[int, list[Path]]:
    """Return a name's folders by generation, newest first, finished or not."""
    found: dict[int, list[Path]] = {}
    for shard in shard_folders(path):
        for folder in children(shard / SNAPSHOTS / name):
            if folder.name.isdecimal():
                found.setdefault(int(folder.name), []).append(folder)
    return dict(sorted(found.items(), reverse=True))


def _finished(folders: list[Path]) -> list[Path]:
    return [folder for folder in folders if (folder / manifest.FILE_NAME).exists()]


def names_on_disk(path: TablePath) -> list[str]:
    """Return the names that have a manifest on any shard."""
    names = {folder.name for shard in shard_folders(path) for folder in children(shard / SNAPSHOTS)}
    return sorted(name for name in names if any(map(_finished, _generations(path, name).values())))


def find_manifests(path: TablePath, name: str) -> list[tuple[Path, Manifest]]:
    """Return the folder and manifest of each of a snapshot's shards, in order."""
    missing = None
    for folders in _generations(path, name).values():
        found = sorted(
            ((folder, Manifest.read(folder)) for folder in _finished(folders)), key=lambda pair: pair[1].shard
        )
        if not found:
            continue
        first = found[0][1]
        if any((other.description, other.shards) != (first.description, first.shards) for _, other in found):
            raise DamagedFileError(f"The shards of snapshot {name!r} in {show(path)} come from different saves.")
        present = [other.shard for _, other in found]
        if len(set(present)) < len(present):
            raise DamagedFileError(
                f"A shard of snapshot {name!r} appears twice in {show(path)}. Name each folder once."
            )
        if len(present) == first.shards:
            return found
        absent = sorted(set(range(min(first.shards, len(present) + 8))) - set(present))
        missing = missing or ", ".join(shard_name(shard, first.shards) for shard in absent)
    if missing:
        raise DamagedFileError(
            f"Snapshot {name!r} in {show(path)} is missing the shard {missing}. Bring all its shard folders together; "
            "`one-embedding table reshard` can then change their number."
        )
    others = ", ".join(map(repr, names_on_disk(path))) or "none"
    raise SnapshotNotFoundError(f"There is no snapshot {name!r} in {show(path)}. Its snapshots: {others}.")


def _check_further_files(folder: Path, shard: Manifest) -> None:
    for entry in shard.files:
        digest = xxhash.xxh3_64()
        with (folder / entry["file"]).open("rb") as file:
            while part := file.read(BATCH_BYTES):
                digest.update(part)
        if digest.hexdigest() != entry.get("digest"):
            raise DamagedFileError(f"{folder / entry['file']} is damaged: its checksum does not match.")


def _open(path: TablePath, name: str) -> Snapshot:
    found = find_manifests(path, name)
    description = found[0][1].description
    shards = []
    for folder, shard in found:
        _check_further_files(folder, shard)
        segments = [Segment(folder / entry.file, description.layout, entry) for entry in shard.segments]
        shards.append(Shard(segments, shard.rows))
    return Snapshot(f"Snapshot {name!r} in {show(path)}", description, shards)


def open_snapshot(path: TablePath, name: str) -> Snapshot:
    """Open a snapshot without any lock. Its rows are checked as they are read."""
    check_snapshot_name(name)

    def versions() -> list[list[Path]]:
        return [_finished(folders) for folders in _generations(path, name).values()]

    for _ in range(_OPEN_ATTEMPTS):
        before = versions()
        try:
            return _open(path, name)
        except OSError:
            if versions() == before:  # otherwise a writer replaced it under our feet
                raise
    return _open(path, name)


def _remove(folder: Path) -> None:
    """Remove a generation, its manifest first, so that what a crash leaves is unfinished and not damaged."""
    if (folder / manifest.FILE_NAME).exists():
        (folder / manifest.FILE_NAME).unlink()
        sync(folder)
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):  # it may hold another generation, or OneFlow's files
        folder.parent.rmdir()


def commit(path: TablePath, name: str, snapshot: Snapshot, shards: list[Path]) -> None:
    """Publish `snapshot` under `name`, one of its shards in each of the folders `shards`."""
    check_snapshot_name(name)
    older = _generations(path, name)
    folders = [shard / SNAPSHOTS / name / str(max(older, default=0) + 1) for shard in shards]
    try:
        for rank, (folder, shard) in enumerate(zip(folders, snapshot.shards, strict=True)):
            make_folder(folder)
            entries = [
                dataclasses.replace(segment.entry, file=segment.place_in(folder, f"{number:06d}.seg").name)
                for number, segment in enumerate(shard.segments)
            ]
            sync(folder)
            Manifest(snapshot.description, rank, len(shards), shard.rows, entries).write(folder)
    except BaseException:
        _remove_quietly(folders)
        raise
    _remove_quietly([folder for generation in older.values() for folder in generation])


def _remove_quietly(folders: list[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):  # what stays is ignored, and the next writer clears it
            _remove(folder)


def delete(path: TablePath, name: str) -> None:
    # Oldest first, or a crash could bring an outdated generation back.
    for folders in reversed(_generations(path, name).values()):
        for folder in folders:
            _remove(folder)


def clear_unfinished(shard: Path) -> None:
    """Remove what interrupted saves left in a shard. The caller holds its lock."""
    for snapshot in children(shard / SNAPSHOTS):
        folders = [folder for generation in _generations([shard], snapshot.name).values() for folder in generation]
        _remove_quietly([folder for folder in folders if not _finished([folder])])
