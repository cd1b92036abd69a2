"""A disk that can fail, and that knows what would survive a loss of power."""

import contextlib
import errno
import os
import resource
import signal
import stat
import sys
from pathlib import Path
from unittest import mock


class FaultyDisk:
    """Watches the calls that change files under `root`, and fails the one numbered `fail_at`."""

    def __init__(self, root, monkeypatch):
        self.root, self.fail_at, self.calls, self.on_failure = root, None, 0, None
        self._synced = {}  # by inode: a file's bytes, or a folder's names
        self._lost = set()  # inodes whose sync failed: Linux then forgets that their pages were unwritten
        self._held = []  # open, so that no inode number is used again
        for name in ("pwrite", "fsync", "replace", "mkdir", "ftruncate"):
            monkeypatch.setattr(os, name, self._watched(name, getattr(os, name)))

    def _watched(self, name, function):
        def call(target, *args, **kwargs):
            path = Path(os.readlink(f"/proc/self/fd/{target}") if isinstance(target, int) else target)
            if path.is_relative_to(self.root):
                self.calls += 1
                if self.calls == self.fail_at:
                    if name == "fsync" and path.is_file():
                        self._lost.add(self._hold(path))
                    self.on_failure()
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                if name == "fsync":
                    self._record(Path(f"/proc/self/fd/{target}"))
            return function(target, *args, **kwargs)

        return call

    def _hold(self, path):
        self._held.append(os.open(path, os.O_PATH))
        return os.fstat(self._held[-1]).st_ino

    def _names_in(self, folder):
        wanted = [path for path in folder.iterdir() if path.name != "one-embedding-work"]
        return {path.name: (self._hold(path), stat.S_ISDIR(path.stat().st_mode)) for path in wanted}

    def _record(self, path):
        if (inode := self._hold(path)) not in self._lost:
            self._synced[inode] = self._names_in(path) if path.is_dir() else path.read_bytes()

    def after_power_loss(self, keep_names):
        """Return the tree with only synced data, and with every name or only the synced ones."""

        def tree(path, inode):
            names = self._names_in(path) if keep_names else self._synced.get(inode, {})
            return {
                name: tree(path / name, child) if is_folder else self._synced.get(child, b"")
                for name, (child, is_folder) in names.items()
            }

        return tree(self.root, self.root.stat().st_ino)

    def close(self):
        for descriptor in self._held:
            os.close(descriptor)
        self._held.clear()


@contextlib.contextmanager
def no_room(past=100):
    """Make every write past a file's first bytes fail, in RocksDB too."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (past, before[1]))
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):  # an import would leave a file that is cut short
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def write_tree(path, tree):
    path.mkdir()
    for name, content in tree.items():
        write_tree(path / name, content) if isinstance(content, dict) else (path / name).write_bytes(content)
    return path
