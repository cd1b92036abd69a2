"""Object storage, through PyArrow. The endpoint, the region and the keys come from the usual `AWS_*` variables.

A location travels as a `Path`, which spells `s3://bucket/key` with one slash.
"""

import contextlib
import fnmatch
import functools
import io
import itertools
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

T = TypeVar("T")
_SCHEME = "s3:"
_WAITS = (0.1, 0.5, 2, 5, 15, 30)  # seconds, before each further try of a read
_BUFFER_BYTES = 1 << 20


def is_remote(path: Path) -> bool:
    return path.parts[:1] == (_SCHEME,)


def check_local(option: str, path: Path) -> None:
    if is_remote(path):
        raise ValueError(f"{option} must be on a local or mounted file system. `export` can write to s3://.")


def _file_systems() -> Any:
    """They take a tenth of a second to import."""
    import pyarrow.fs

    return pyarrow.fs


@functools.cache
def _connect(endpoint: str | None, region: str | None, key_id: str | None, process: int) -> Any:
    """The last two only tell connections apart."""
    return _file_systems().S3FileSystem(endpoint_override=endpoint, region=region)


_region_of = functools.cache(lambda bucket: _file_systems().resolve_s3_region(bucket))


def _file_system(bucket: str) -> Any:
    variables = os.environ
    endpoint = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    region = region or ("us-east-1" if endpoint else _region_of(bucket))
    return _connect(endpoint, region, variables.get("AWS_ACCESS_KEY_ID"), os.getpid())


def _retried(request: Callable[[], T]) -> T:
    """The client gives up after a second or so, which a network's lapse outlasts."""
    for seconds in _WAITS:
        try:
            return request()
        except OSError as error:
            if not re.search("NETWORK_CONNECTION|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|TIMEOUT", str(error)):
                raise
        time.sleep(seconds)
    return request()


class RemotePath:
    """It has as much of `Path` as the readers use."""

    def __init__(self, path: Path, listed: Any = None) -> None:
        """`listed` is what a listing said of it."""
        if len(path.parts) < 2:
            raise ValueError("Name a bucket after s3://.")
        self._key, self._listed = PurePosixPath(*path.parts[1:]), listed
        self.name, self.suffix, self.suffixes, self.parent = path.name, path.suffix, path.suffixes, path.parent
        self.parts, self._system = path.parts, _file_system(path.parts[1])

    def __str__(self) -> str:
        return f"s3://{self._key}"

    def __truediv__(self, name: Path | str) -> "RemotePath":
        return RemotePath(Path(*self.parts, name))

    def _info(self) -> Any:
        return self._system.get_file_info(str(self._key))

    def stamp(self) -> tuple[int, int] | None:
        """Return its size and its time, or None if it is no object. The first answer may be a listing's."""
        info, self._listed = self._listed or _retried(self._info), None
        return (info.size, info.mtime_ns) if info.is_file else None

    def is_file(self) -> bool:
        return bool(self._info().is_file)

    def objects(self) -> list["RemotePath"]:
        """Return the objects under this prefix."""
        selector = _file_systems().FileSelector(str(self._key), allow_not_found=True, recursive=True)
        found = _retried(lambda: self._system.get_file_info(selector))
        return [RemotePath(Path(_SCHEME, info.path), info) for info in found if info.is_file]

    def open(self, mode: str) -> io.BufferedReader:
        file = _retried(lambda: self._system.open_input_file(str(self._key)))
        return io.BufferedReader(_Reader(file), _BUFFER_BYTES)

    def upload(self, file: Path) -> None:
        """An object appears only once all of it has arrived."""
        _file_systems().copy_files(str(file.absolute()), str(self._key), destination_filesystem=self._system)

    def unlink(self) -> None:
        self._system.delete_file(str(self._key))


class _Reader(io.RawIOBase):
    """Each read is a request for a range, so one that fails can be made again."""

    def __init__(self, file: Any) -> None:
        self._file, self._size, self._at = file, file.size(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._at, os.SEEK_END: self._size}[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._at)
        data = _retried(lambda: self._file.read_at(size, self._at)) if size > 0 else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def objects_at(path: Path) -> tuple[list[RemotePath], int]:
    """Expand an object, a prefix or a glob. Also return how many of their leading parts the user has spelled out."""
    plain = list(itertools.takewhile(lambda part: not re.search(r"[*?\[]", part), path.parts))
    start = RemotePath(Path(*plain))
    if len(plain) == len(path.parts):
        return [start] if start.is_file() else start.objects(), len(plain)
    patterns = str(path), f"{path}/*"
    found = [one for one in start.objects() if any(fnmatch.fnmatchcase("/".join(one.parts), p) for p in patterns)]
    return found, len(plain)


@contextlib.contextmanager
def uploaded(target: Path) -> Iterator[Path]:
    """Yield a local path at which to make a file. It becomes the object `target` if the block raises no error."""
    remote = RemotePath(target)
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, target.name)
        remote.upload(Path(folder, target.name))
