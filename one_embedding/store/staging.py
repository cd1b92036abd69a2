"""Outputs that appear whole or not at all."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from .files import make_folder, sync


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder. It replaces `target` if the block ends without an error."""
    target = target.resolve()
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise FileExistsError(f"{target} is not a regular file or a folder, so it cannot be replaced.")
    stage = target.with_name(f".{target.name}.partial")
    draft, displaced = stage / "new" / target.name, stage / "old"
    make_folder(stage)
    lock = os.open(stage, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"{target} is being written by another command. Wait, or use another path.") from None
        try:
            _clear(stage, displaced, target)  # of a command that was killed
            draft.parent.mkdir()
            yield draft
            for path in [*draft.rglob("*"), draft]:
                sync(path)
            if target.is_dir() and draft.is_dir():
                os.replace(target, displaced)
            os.replace(draft, target)
            sync(target.parent)
        finally:
            _clear(stage, displaced, target)
            with contextlib.suppress(OSError):
                stage.rmdir()
    finally:
        os.close(lock)


def _clear(stage: Path, displaced: Path, target: Path) -> None:
    if displaced.exists() and not target.exists():
        os.replace(displaced, target)
    for leftover in stage.iterdir():
        shutil.rmtree(leftover, ignore_errors=True)


def is_vacant(path: Path) -> bool:
    """Say whether writing a folder at `path` would destroy nothing."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))
