"""One writer at a time for a folder, across processes and hosts.

The lock is `flock` on a regular file inside the folder, because NFS does not pass a lock on a folder to other hosts.
The holder removes that file before it lets go, so a waiter must check that what it has locked is still there.
"""

import contextlib
import errno
import fcntl
import itertools
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from .files import make_folder

LOCK_NAME = ".one-embedding.lock"
_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_log = logging.getLogger("one_embedding")


def _flock(descriptor: int, folder: Path, if_busy: str | None) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if if_busy is None else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FileExistsError(if_busy) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS_HERE:
            raise
        _log.warning("The file system of %s has no locks. Let only one command write there at a time.", folder)


def _acquire(folder: Path, if_busy: str | None) -> int:
    path = folder / LOCK_NAME
    while True:
        make_folder(folder)
        with contextlib.ExitStack() as undo:
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            except FileNotFoundError:
                if folder.exists() and not folder.stat().st_nlink:  # a deleted working folder cannot be made again
                    raise
                continue  # the last holder has removed the folder
            undo.callback(os.close, descriptor)
            _flock(descriptor, folder, if_busy)
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    undo.pop_all()
                    return descriptor


@contextlib.contextmanager
def locked(folder: Path, if_busy: str | None = None) -> Iterator[None]:
    """Hold a folder's lock. If it is taken, wait, or raise FileExistsError with the message `if_busy` if given.

    Folders that had to be made for this are removed again if they end up empty.
    """
    made = list(itertools.takewhile(lambda path: not path.exists(), [folder, *folder.parents]))
    descriptor = _acquire(folder, if_busy)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # a leftover file is harmless: only `flock` on it is the lock
            (folder / LOCK_NAME).unlink()
        os.close(descriptor)
        with contextlib.suppress(OSError):
            for path in made:
                path.rmdir()
