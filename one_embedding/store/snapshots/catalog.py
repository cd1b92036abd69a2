"""Committing, finding and deleting the snapshots under a table's path.

    <path>/<shard>/snapshots/<name>/<generation>/    one shard's segments, and the manifest that lists them

The rule for readers: a snapshot is the newest generation of its name in which every shard has a manifest.

So a commit never alters the generation that it replaces. It goes through four steps:

1. Number. Take a generation number above all that exist.
2. Draft. Put each shard's segments in its new folder, with a draft of the manifest. Readers ignore drafts.
3. Publish. Rename each draft to a manifest. The last of these renames is the moment of the commit.
4. Tidy. Remove the older generations.

A crash before the last rename leaves the old snapshot, and one after it leaves the new. The next writer removes what
is left over, in `clear_unfinished`. An error in step 2 or 3 removes the new generation at once.

One process does each step for all the shards. Several ranks do it for one shard each, and wait for each other after
each step. So no rank publishes until all have drafted, none tidies until all have published, and an error on one rank
is raised on all. Where each rank has a disk of its own, none can tell alone what is left over. There a crash's
leftovers stay until the name is next saved or deleted, and a first save that stopped in step 3 lacks a shard.
"""

import contextlib
import dataclasses
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from ..._io.errors import DamagedFileError
from ..._io.files import make_folder, replace_file, sync
from ...transport.group import Group
from ..errors import SnapshotNotFoundError
from . import manifest
from .generations import Generation, generations_of, names_with_folders, remove_quietly
from .manifest import Manifest
from .paths import SNAPSHOTS, TablePath, check_snapshot_name, shard_name, show
from .segment import Segment
from .snapshot import Shard, Snapshot

_OPEN_ATTEMPTS = 20
_MISSING_SHARDS_NAMED = 8


def commit(path: TablePath, name: str, snapshot: Snapshot, shard_folders: list[Path]) -> None:
    """Save `snapshot` under `name`, one of its shards in each folder. All ranks of its group make this call."""
    check_snapshot_name(name)
    group, call = snapshot.group, f"saving snapshot {name!r}"

    # 1. Number. Ranks on different disks may see different generations, so they take the highest.
    older = generations_of(path, name)
    newest_here = max((generation.number for generation in older), default=0)
    number = max(group.all_gather_object(call, newest_here)) + 1
    new = Generation(number, [folder / SNAPSHOTS / name / str(number) for folder in shard_folders])

    try:
        with group.together(call):  # 2. Draft.
            for folder, shard, shard_number in zip(new.folders, snapshot.shards, snapshot.shard_numbers, strict=True):
                _write_draft(folder, snapshot, shard, shard_number)
        with group.together(call):  # 3. Publish.
            for folder in new.folders:
                os.replace(folder / manifest.DRAFT_NAME, folder / manifest.FILE_NAME)
                sync(folder)
    except BaseException:
        if snapshot.is_part:
            # Include the other ranks' folders. Without this rank's draft, their manifests would look like a snapshot
            # that has lost a shard.
            new = next((seen for seen in generations_of(path, name) if seen.number == number), new)
        remove_quietly([new])
        raise

    group.first_rank_first(call, lambda: remove_quietly(older))  # 4. Tidy.


def commit_under(path: Path, name: str, snapshot: Snapshot) -> None:
    """`commit` to shard folders with the usual names, such as `0-2` and `1-2`."""
    folders = [path / shard_name(number, snapshot.total_shards) for number in snapshot.shard_numbers]
    commit(path, name, snapshot, folders)


def _write_draft(folder: Path, snapshot: Snapshot, shard: Shard, shard_number: int) -> None:
    make_folder(folder)
    segments = []
    for position, segment in enumerate(shard.segments):
        file = segment.place_in(folder, f"{position:06d}.seg")
        segments.append(dataclasses.replace(segment.entry, file=file.name))
    files = _write_extra_files(folder, snapshot.files) if shard_number == 0 else []
    Manifest(snapshot.description, shard_number, snapshot.total_shards, shard.rows, segments, files).write_draft(folder)


def _write_extra_files(folder: Path, files: Mapping[str, bytes]) -> list[dict[str, Any]]:
    """Write the files that are not rows, such as the admission counters, and return their entries for the manifest."""
    for name, data in files.items():
        replace_file(folder / name, data)
    return [{"file": name, "size": len(data), "digest": xxhash.xxh3_64_hexdigest(data)} for name, data in files.items()]


def delete(path: TablePath, name: str) -> None:
    # Oldest first, or a crash could bring an outdated generation back.
    for generation in reversed(generations_of(path, name)):
        generation.remove()


def clear_unfinished(path: TablePath) -> None:
    """Remove what interrupted commits left. The caller is the path's writer."""
    for name in names_with_folders(path):
        generations = generations_of(path, name)
        remove_quietly([generation for generation in generations if not generation.finished_folders()])
        finished = [generation for generation in generations if generation.finished_folders()]
        if len(finished) > 1:  # a commit may have stopped before it tidied
            with contextlib.suppress(OSError):
                current_folder, _ = find_manifests(path, name)[0]
                remove_quietly([older for older in finished if older.number < int(current_folder.name)])


def has_snapshot(path: TablePath, name: str) -> bool:
    return any(generation.finished_folders() for generation in generations_of(path, name))


def names_on_disk(path: TablePath) -> list[str]:
    """Return the names of the snapshots, whole or damaged."""
    return [name for name in names_with_folders(path) if has_snapshot(path, name)]


def find_manifests(path: TablePath, name: str) -> list[tuple[Path, Manifest]]:
    """Return the folder and manifest of each of a snapshot's shards, in order."""
    incomplete = []
    for generation in generations_of(path, name):
        found = [(folder, Manifest.read(folder)) for folder in generation.finished_folders()]
        if not found:
            continue
        found.sort(key=lambda pair: pair[1].shard)
        manifests = [one for _, one in found]
        _check_one_save(path, name, manifests)
        if len(manifests) == manifests[0].shards:
            return found
        incomplete.append(manifests)
    if incomplete:
        raise DamagedFileError(
            f"Snapshot {name!r} in {show(path)} is missing the shard {_missing_shards(incomplete[0])}. Bring all its "
            "shard folders together; `one-embedding table reshard` can then change their number."
        )
    raise SnapshotNotFoundError(f"There is no snapshot {name!r} in {show(path)}.")


def _check_one_save(path: TablePath, name: str, manifests: list[Manifest]) -> None:
    first = manifests[0]
    if any((other.description, other.shards) != (first.description, first.shards) for other in manifests):
        raise DamagedFileError(f"The shards of snapshot {name!r} in {show(path)} come from different saves.")
    if len({one.shard for one in manifests}) < len(manifests):
        raise DamagedFileError(f"A shard of snapshot {name!r} appears twice in {show(path)}. Name each folder once.")


def _missing_shards(manifests: list[Manifest]) -> str:
    """Name only the first few, since a damaged manifest may claim any number of shards."""
    total, present = manifests[0].shards, {one.shard for one in manifests}
    first_few = range(min(total, len(present) + _MISSING_SHARDS_NAMED))
    return ", ".join(shard_name(number, total) for number in first_few if number not in present)


def open_snapshot(path: TablePath, name: str) -> Snapshot:
    """Open a snapshot without any lock. Its rows are checked as they are read."""
    check_snapshot_name(name)

    def finished_folders() -> list[list[Path]]:
        return [generation.finished_folders() for generation in generations_of(path, name)]

    for _ in range(_OPEN_ATTEMPTS):
        before = finished_folders()
        try:
            return _open_shards(path, name, find_manifests(path, name))
        except OSError:
            if finished_folders() == before:  # otherwise a writer replaced it meanwhile, so try again
                raise
    return _open_shards(path, name, find_manifests(path, name))


def _open_shards(path: TablePath, name: str, found: list[tuple[Path, Manifest]]) -> Snapshot:
    description = found[0][1].description
    shards, files = [], {}
    for folder, shard_manifest in found:
        files.update(_read_extra_files(folder, shard_manifest))
        segments = [Segment(folder / entry.file, description.layout, entry) for entry in shard_manifest.segments]
        shards.append(Shard(segments, shard_manifest.rows))
    return Snapshot(f"Snapshot {name!r} in {show(path)}", description, shards, files)


def _read_extra_files(folder: Path, shard_manifest: Manifest) -> dict[str, bytes]:
    files = {}
    for entry in shard_manifest.files:
        path = folder / entry["file"]
        if not path.is_file() or path.stat().st_size != entry["size"]:
            raise DamagedFileError(f"{path} is missing or cut short. Restore it from a copy.")
        files[path.name] = path.read_bytes()
        if xxhash.xxh3_64_hexdigest(files[path.name]) != entry["digest"]:
            raise DamagedFileError(f"{path} is damaged: its checksum does not match.")
    return files


def open_together(path: TablePath, name: str, group: Group) -> Snapshot:
    """With all ranks, open each one's own shard if that can be done, and otherwise all shards."""
    if (snapshot := open_own_shard(path, name, group)) is None:
        with group.together(f"opening snapshot {name!r}"):
            snapshot = open_snapshot(path, name)
    return snapshot


class _SeenShard(NamedTuple):
    """A published shard, as one rank reports it to the others."""

    generation: int
    snapshot_id: str
    total_shards: int
    number: int


def open_own_shard(path: TablePath, name: str, group: Group) -> Snapshot | None:
    """With all ranks, open shard r of a snapshot on rank r. This works where each rank sees only its own disk.

    All ranks get None if the snapshot has another number of shards, or if some rank cannot see its own.
    """
    call = f"opening snapshot {name!r}"
    found: dict[tuple[int, int], tuple[Path, Manifest]] = {}  # by generation and shard number
    with group.together(call):
        for generation in generations_of(path, name):
            for folder in generation.finished_folders():
                one = Manifest.read(folder)
                found[generation.number, one.shard] = folder, one
    seen_here = {
        _SeenShard(generation, one.description.snapshot_id, one.shards, number)
        for (generation, number), (_, one) in found.items()
    }
    seen_by_rank = group.all_gather_object(call, seen_here)
    newest = _newest_whole_save(set().union(*seen_by_rank))
    if newest is None or newest.total_shards != group.size:
        return None
    if any(newest._replace(number=rank) not in seen for rank, seen in enumerate(seen_by_rank)):
        return None
    with group.together(call):
        own = _open_shards(path, name, [found[newest.generation, group.rank]])
    first_shards_files = group.all_gather_object(call, own.files)[0]
    return dataclasses.replace(own, files=first_shards_files, group=group)


def _newest_whole_save(shards: set[_SeenShard]) -> _SeenShard | None:
    """Return the first shard of the newest save that has all its shards among these."""
    counts = Counter(shard._replace(number=0) for shard in shards)
    return max((first for first, count in counts.items() if count == first.total_shards), default=None)
