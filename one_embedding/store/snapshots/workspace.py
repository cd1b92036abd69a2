"""The right to write to a shard, and the folder for its working files."""

import contextlib
import fcntl
import gc
import os
import shutil
import weakref
from pathlib import Path

from ..._io.files import children, make_folder
from ..errors import TableLockedError
from .paths import SHARD_NAME, SNAPSHOTS

_LOCK = "writer.lock"  # not OneFlow's LOCK, whose presence tells OneFlow that its own files are there
_WORK = "one-embedding-work"


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _has_rival(shard: Path) -> bool:
    """Say whether the same path is being written under another rank count."""
    ours = SHARD_NAME.fullmatch(shard.name)
    for sibling in children(shard.parent) if ours else []:
        theirs = SHARD_NAME.fullmatch(sibling.name)
        if ours and theirs and theirs[2] != ours[2] and (sibling / _LOCK).exists():
            with (sibling / _LOCK).open("rb") as lock:
                if not _try_lock(lock.fileno(), fcntl.LOCK_SH):
                    return True
    return False


def _release(descriptor: int, work: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's files and lock alone
        shutil.rmtree(work, ignore_errors=True)
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


class Workspace:
    """Held by a shard's one writer, across processes and within one. Ends on `close` or when unreferenced."""

    def __init__(self, shard: Path) -> None:
        self.shard = shard
        self.work = shard / _WORK
        make_folder(shard)
        descriptor = os.open(shard / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)

        def acquire() -> bool:
            return _try_lock(descriptor, fcntl.LOCK_EX) and not _has_rival(shard)

        if not acquire():
            gc.collect()  # the holder may be a table that only a reference cycle keeps alive
            if not acquire():
                os.close(descriptor)
                raise TableLockedError(
                    f"{shard} is locked by another writer, in this process or another. "
                    "Call close() on that table, or use another persistent_path."
                )
        self.close = weakref.finalize(self, _release, descriptor, self.work, os.getpid())
        shutil.rmtree(self.work, ignore_errors=True)
        try:
            self.work.mkdir(exist_ok=True)
        except OSError:
            self.close()
            raise


def remove_unused_shards(path: Path) -> None:
    """Remove the working files of writers that have gone, and the shard folders and the path if that empties them."""
    for shard in children(path):
        if SHARD_NAME.fullmatch(shard.name):
            with contextlib.suppress(TableLockedError), contextlib.closing(Workspace(shard)):
                for folder in [*children(shard / SNAPSHOTS), shard / SNAPSHOTS]:
                    _remove_if_empty(folder)
                if {child.name for child in children(shard)} <= {_LOCK, _WORK}:
                    (shard / _LOCK).unlink()
            _remove_if_empty(shard)
    _remove_if_empty(path)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
