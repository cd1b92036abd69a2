"""Replacing the version of an LMDB or serving export, while other processes read it with no lock.

The index lists the LMDB files. Other programs read only the first, `data.mdb`, so a version that replaces that file has
to switch it and the index at one moment. Both are therefore prepared in the folder `INCOMING`:

    step           INCOMING holds           what readers see
    rows written   data.mdb                 the old version
    index written  data.mdb, export.json    the old version
    committed      export.json              the new version: moving `data.mdb` into place was the commit
    settled        nothing                  the new version, whose index has moved into place too

A version that keeps `data.mdb` puts its rows beside it under a new name, and writing the index is then the commit.
Readers find the index through `index_of`. The next writer settles what a killed one left. No file is changed in place.
"""

import contextlib
import dataclasses
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .._io.attachments import Attachments
from .._io.errors import DamagedFileError
from .._io.files import ID_PATTERN, children, digest_of, make_folder, new_id, replace_file, sync
from .._io.locks import locked
from .._io.staging import being_written, clear_stage, staged
from ..store.rows import Rows
from . import lmdb_file
from .hash_index import HashIndexWriter
from .index import FIRST_FILE, INCOMING, INDEX, AttachedFile, DenseFile, ExportIndex, index_of, is_export

# The names that a writer gives. Any other file in the folder is the user's, and is never removed.
_OWN_FILE = re.compile(rf"data-{ID_PATTERN}\.(mdb|index|arrow)|dense-{ID_PATTERN}\.safetensors|\.link")


@contextlib.contextmanager
def folder_to_write(out: Path, check: Callable[[], None]) -> Iterator[Path]:
    """Lock `out`, call `check`, and yield the folder to pass to `commit_version`.

    A folder that exists is written in place, since it may be a mount point, or hold other files too.
    """
    if out.is_dir():
        with locked(out, being_written(out)):
            clear_stage(out)
            settle(out)
            check()
            yield out
        return

    def check_absent() -> None:
        check()
        if out.exists():
            raise FileExistsError(f"{out} has just been made by another command. Choose another --out.")

    with staged(out, check_absent) as draft:
        draft.mkdir()
        yield draft


def commit_version(
    folder: Path,
    index: ExportIndex,
    sorted_rows: Iterable[Rows],
    most_rows: int,
    dense: bytes | None,
    base: ExportIndex | None = None,
    attachments: Attachments | None = None,
) -> None:
    """Make `index` the current version, with a new file of rows after the first of `base`. The caller has the lock."""
    incoming = folder / INCOMING
    kept, hash_indexes = ((), ()) if base is None else (base.files[:1], base.hash_indexes[:1])
    try:
        make_folder(incoming)
        rows_path = folder / f"data-{new_id()}.mdb" if kept else incoming / FIRST_FILE
        if index.wants_hash_indexes:
            with (folder / f"data-{new_id()}.index").open("wb") as file:
                copy = HashIndexWriter(file, index.stored_width)
                rows_file = lmdb_file.write(rows_path, index.stored_width, most_rows, copy.passing(sorted_rows))
                hash_indexes += (copy.finish(),)
        else:
            rows_file, hash_indexes = lmdb_file.write(rows_path, index.stored_width, most_rows, sorted_rows), ()
        dense_file = None if dense is None else DenseFile(*_write_file(folder, f"dense-{new_id()}.safetensors", dense))
        attached = tuple(
            AttachedFile(name, *_write_file(folder, f"data-{new_id()}.arrow", content))
            for name, content in (attachments or {}).items()
        )
        sync(folder)
        index = dataclasses.replace(
            index, files=(*kept, rows_file), hash_indexes=hash_indexes, dense=dense_file, attachments=attached
        )
        index.write(incoming / INDEX)
        if not kept:
            os.replace(rows_path, folder / FIRST_FILE)
    except BaseException:
        with contextlib.suppress(OSError):  # the next writer tries again
            settle(folder)
        raise
    settle(folder)


def _write_file(folder: Path, name: str, content: bytes | memoryview) -> tuple[str, str]:
    """Return its name and its digest."""
    replace_file(folder / INCOMING / name, content)  # there, so that `settle` removes a draft that a kill leaves
    os.replace(folder / INCOMING / name, folder / name)
    return name, digest_of(folder / name)


def settle(folder: Path) -> bool:
    """Finish a write that was committed, or undo one that was not. The caller has the lock.

    Return whether there was a committed write to finish.
    """
    incoming = folder / INCOMING
    if not incoming.is_dir():
        return False
    is_committed = index_of(folder) == incoming / INDEX
    if is_committed:
        sync(folder)
        os.replace(incoming / INDEX, folder / INDEX)
        sync(folder)
    else:
        # The index must go before the rows do: an index alone in `INCOMING` would look committed.
        (incoming / INDEX).unlink(missing_ok=True)
    sync(incoming)
    with contextlib.suppress(DamagedFileError):  # a damaged index cannot say which files are needed, so all stay
        _remove_unused_files(folder)
    shutil.rmtree(incoming)
    return is_committed


def _remove_unused_files(folder: Path) -> None:
    needed = ExportIndex.read(folder).file_names if is_export(folder) else []
    for path in children(folder):
        if _OWN_FILE.fullmatch(path.name) and path.name not in needed:
            path.unlink()
