"""Finding, committing and deleting the snapshots under a table's path.

A save writes `snapshots/<name>/<generation>/` in each shard, with a draft of its manifest, and then renames the drafts.
The newest generation that has all its manifests is the snapshot, so a crash leaves the old one or the new one.
"""

import contextlib
import dataclasses
import itertools
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import xxhash

from ..._io.errors import DamagedFileError
from ..._io.files import children, make_folder, replace_file, sync
from ...transport.world import WORLD
from ..errors import SnapshotNotFoundError
from . import manifest
from .manifest import Manifest
from .paths import SNAPSHOTS, TablePath, check_snapshot_name, shard_folders, shard_name, show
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
    """Return a generation's folders that have a manifest, or none if any still has its draft."""
    if any((folder / manifest.DRAFT_NAME).exists() for folder in folders):
        return []
    return [folder for folder in folders if (folder / manifest.FILE_NAME).exists()]


def _names(path: TablePath) -> list[str]:
    names = {folder.name for shard in shard_folders(path) for folder in children(shard / SNAPSHOTS)}
    return sorted(name for name in names if not name.startswith("."))


def has_snapshot(path: TablePath, name: str) -> bool:
    return any(map(_finished, _generations(path, name).values()))


def names_on_disk(path: TablePath) -> list[str]:
    """Return the names of the snapshots, whole or damaged."""
    return [name for name in _names(path) if has_snapshot(path, name)]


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
    raise SnapshotNotFoundError(f"There is no snapshot {name!r} in {show(path)}.")


def _further_files(folder: Path, shard: Manifest) -> dict[str, bytes]:
    files = {}
    for entry in shard.files:
        path = folder / entry["file"]
        if not path.is_file() or path.stat().st_size != entry["size"]:
            raise DamagedFileError(f"{path} is missing or cut short. Restore it from a copy.")
        files[path.name] = path.read_bytes()
        if xxhash.xxh3_64_hexdigest(files[path.name]) != entry["digest"]:
            raise DamagedFileError(f"{path} is damaged: its checksum does not match.")
    return files


def _write_further_files(folder: Path, files: Mapping[str, bytes]) -> list[dict[str, Any]]:
    for name, data in files.items():
        replace_file(folder / name, data)
    return [{"file": name, "size": len(data), "digest": xxhash.xxh3_64_hexdigest(data)} for name, data in files.items()]


def _opened(path: TablePath, name: str, found: list[tuple[Path, Manifest]]) -> Snapshot:
    description = found[0][1].description
    shards, files = [], {}
    for folder, shard in found:
        files.update(_further_files(folder, shard))
        segments = [Segment(folder / entry.file, description.layout, entry) for entry in shard.segments]
        shards.append(Shard(segments, shard.rows))
    return Snapshot(f"Snapshot {name!r} in {show(path)}", description, shards, files)


def _open(path: TablePath, name: str) -> Snapshot:
    return _opened(path, name, find_manifests(path, name))


def open_own_shard(path: TablePath, name: str) -> Snapshot | None:
    """With all ranks, find the newest whole generation. If each rank can reach a shard of its own, open that."""
    call = f"opening snapshot {name!r}"
    with WORLD.together(call):
        found = {
            (generation, (shard := Manifest.read(folder)).shard): (folder, shard)
            for generation, folders in _generations(path, name).items()
            for folder in _finished(folders)
        }
    seen = WORLD.all_gather_object(
        call, {key: (shard.description.snapshot_id, shard.shards) for key, (_, shard) in found.items()}
    )
    present = Counter((generation, *save) for (generation, _), save in {*itertools.chain(*map(dict.items, seen))})
    generation, *save = max((key for key, count in present.items() if count == key[2]), default=(None, None, 0))
    if save[1] != WORLD.size or any(own.get((generation, rank)) != tuple(save) for rank, own in enumerate(seen)):
        return None
    with WORLD.together(call):
        own = _opened(path, name, [found[cast(int, generation), WORLD.rank]])
    return dataclasses.replace(own, files=WORLD.all_gather_object(call, own.files)[0], is_part=True)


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


def open_together(path: TablePath, name: str) -> Snapshot:
    """With all ranks, open each one's own shard if that can be done, and otherwise all shards."""
    if (snapshot := open_own_shard(path, name)) is None:
        with WORLD.together(f"opening snapshot {name!r}"):
            snapshot = open_snapshot(path, name)
    return snapshot


def _remove(generation: list[Path]) -> None:
    """Remove a generation, its manifests first, so that what a crash leaves is unfinished and not damaged."""
    for folder in generation:
        if (folder / manifest.FILE_NAME).exists():
            os.replace(folder / manifest.FILE_NAME, folder / manifest.DRAFT_NAME)
            sync(folder)
    for folder in generation:
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):  # it may hold another generation, or OneFlow's files
            folder.parent.rmdir()


def _remove_quietly(generations: Iterable[list[Path]]) -> None:
    for generation in generations:
        with contextlib.suppress(OSError):  # what stays is ignored, and the next writer clears it
            _remove(generation)


def commit(path: TablePath, name: str, snapshot: Snapshot, shards: list[Path]) -> None:
    """Publish `snapshot` under `name`, one of its shards in each of the folders `shards`.

    If it is one rank's part, all ranks publish theirs, or none does.
    """
    check_snapshot_name(name)
    call, older, joint = f"saving snapshot {name!r}", _generations(path, name), snapshot.is_part
    first, count = (WORLD.rank, WORLD.size) if joint else (0, len(shards))
    newest = max(WORLD.all_gather_object(call, max(older, default=0))) if joint else max(older, default=0)
    folders = [shard / SNAPSHOTS / name / str(newest + 1) for shard in shards]
    step: Any = WORLD.together if joint else contextlib.nullcontext

    try:
        with step(call):
            for rank, (folder, shard) in enumerate(zip(folders, snapshot.shards, strict=True), first):
                make_folder(folder)
                entries = [
                    dataclasses.replace(segment.entry, file=segment.place_in(folder, f"{number:06d}.seg").name)
                    for number, segment in enumerate(shard.segments)
                ]
                files = _write_further_files(folder, {} if rank else snapshot.files)
                Manifest(snapshot.description, rank, count, shard.rows, entries, files).write_draft(folder)
        with step(call):
            for folder in folders:
                os.replace(folder / manifest.DRAFT_NAME, folder / manifest.FILE_NAME)
                sync(folder)
    except BaseException:
        _remove_quietly([_generations(path, name).get(newest + 1, folders) if joint else folders])
        raise
    if joint:
        WORLD.first_rank_first(call, lambda: _remove_quietly(older.values()))
    else:
        _remove_quietly(older.values())


def commit_under(path: Path, name: str, snapshot: Snapshot) -> None:
    """Publish `snapshot` in shard folders with the usual names."""
    ranks, count = (
        ([WORLD.rank], WORLD.size) if snapshot.is_part else (range(len(snapshot.shards)), len(snapshot.shards))
    )
    commit(path, name, snapshot, [path / shard_name(rank, count) for rank in ranks])


def delete(path: TablePath, name: str) -> None:
    # Oldest first, or a crash could bring an outdated generation back.
    for generation in reversed(_generations(path, name).values()):
        _remove(generation)


def clear_unfinished(path: TablePath) -> None:
    """Remove what interrupted saves left. The caller is the path's writer."""
    for name in _names(path):
        generations = list(_generations(path, name).values())
        _remove_quietly(generation for generation in generations if not _finished(generation))
        finished = [generation for generation in generations if _finished(generation)]
        if len(finished) > 1:
            with contextlib.suppress(OSError):
                current = find_manifests(path, name)[0][0].name
                _remove_quietly(older for older in finished if int(older[0].name) < int(current))
