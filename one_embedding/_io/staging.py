"""Outputs that appear whole or not at all."""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from .files import children, sync
from .locks import LOCK_NAME, locked

_NOT_CONTENTS = (LOCK_NAME, "lost+found")  # a freshly formatted volume has "lost+found"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def being_written(target: Path) -> str:
    """Return the message for a target whose lock is taken."""
    return f"{target} is being written by another command. Wait, or use another path."


@contextlib.contextmanager
def staged(target: Path, check: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder. It replaces `target` if the block ends without an error.

    `check` raises if what is at `target` must not be replaced. It runs under the lock, before the block and after it.
    """
    target = target.resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise FileExistsError(f"{target} is not a regular file or a folder, so it cannot be replaced.")
    if target.is_mount() or (target.is_dir() and target.samefile(".")):
        raise FileExistsError(f"{target} is in use as a mount point or working folder. Name a new folder inside it.")
    with _stage_for(target) as (draft, displaced):
        check()
        draft.parent.mkdir()
        yield draft
        for path in [*draft.rglob("*"), draft]:
            sync(path)
        check()
        _replace(draft, displaced, target)
        sync(target.parent)


def _stage_of(target: Path) -> Path:
    return target.with_name(f".{target.name}.partial")


@contextlib.contextmanager
def _stage_for(target: Path) -> Iterator[tuple[Path, Path]]:
    """Hold a clean folder beside `target`. Yield the paths in it for the draft, and for what that displaces."""
    stage = _stage_of(target)
    draft, displaced = stage / "new" / target.name, stage / "old"
    try:
        with locked(stage, being_written(target)):
            try:
                _clear(draft, displaced, target)  # what a killed command may have left
                yield draft, displaced
            finally:
                _clear(draft, displaced, target)
    finally:
        with contextlib.suppress(OSError):  # another command may be using the folder
            stage.rmdir()


def clear_stage(target: Path) -> None:
    """Remove what a killed `staged` left beside a folder that is now to be written in place."""
    target = target.resolve()
    if target.name and _stage_of(target).exists():
        with _stage_for(target):
            pass


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, and say whether the system could. Python has no call for this."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return rename is not None and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0


def _replace(draft: Path, displaced: Path, target: Path) -> None:
    if target.is_dir() and draft.is_dir():
        if _exchange(draft, target):
            return
        # Some file systems, such as NFS, cannot swap. After a kill between the two moves, `_clear` restores the target.
        os.replace(target, displaced)
    os.replace(draft, target)


def _clear(draft: Path, displaced: Path, target: Path) -> None:
    """Put back a target that was moved aside and never replaced, and remove the rest."""
    if displaced.exists() and not target.exists():
        os.replace(displaced, target)
    for leftover in (draft.parent, displaced):
        if leftover.exists():
            shutil.rmtree(leftover)


def is_vacant(path: Path, *apart_from: str) -> bool:
    """Say whether writing a folder at `path` would destroy nothing, not counting the children named in `apart_from`."""
    if not path.is_dir():
        return not path.exists()
    return all(child.name in (*_NOT_CONTENTS, *apart_from) for child in children(path))


def check_vacant(out: Path) -> None:
    if not is_vacant(out):
        raise FileExistsError(f"{out} is not empty. Choose a new folder for --out.")
