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
from .index import FIRST_FILE, INCOMING, INDEX, AttachedFile, DenseFile, ExportIndex, RowsFile, index_of, is_export

# The names that a writer gives. Any other file in the folder is the user's, and is never removed.
OWN_FILE = re.compile(rf"data-{ID_PATTERN}\.(mdb|index|arrow)|dense-{ID_PATTERN}\.safetensors|\.link")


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
    """Make `index` the current version, with a new file of rows after those of `base`. The caller has the lock."""
    kept, hash_indexes = ((), ()) if base is None else (base.files, base.hash_indexes)
    with _settling(folder) as incoming:
        rows_path = folder / f"data-{new_id()}.mdb" if kept else incoming / FIRST_FILE
        rows_file, new_indexes = write_rows(rows_path, folder, index, sorted_rows, most_rows)
        dense_file = None if dense is None else DenseFile(*_write_file(folder, f"dense-{new_id()}.safetensors", dense))
        attached = tuple(
            AttachedFile(name, *_write_file(folder, f"data-{new_id()}.arrow", content))
            for name, content in (attachments or {}).items()
        )
        files, hash_indexes = (*kept, rows_file), (*hash_indexes, *new_indexes) if new_indexes else ()
        _commit(
            folder,
            dataclasses.replace(index, files=files, hash_indexes=hash_indexes, dense=dense_file, attachments=attached),
        )


def commit_merge(folder: Path, old: tuple[RowsFile, ...], scratch: Path, new: RowsFile, new_index: RowsFile) -> None:
    """Put a file from `scratch` in the place of those that it was merged from, if the export still has them.

    The caller has the lock. No row changes, so the version stays what it is.
    """
    index = ExportIndex.read(folder)
    first = index.files.index(old[0]) if old[0] in index.files else 0
    if index.files[first : first + len(old)] != old:
        return
    with _settling(folder) as incoming:
        os.replace(scratch / new.file, (folder if first else incoming) / new.file)
        os.replace(scratch / new_index.file, folder / new_index.file)
        files, hash_indexes = list(index.files), list(index.hash_indexes)
        files[first : first + len(old)], hash_indexes[first : first + len(old)] = [new], [new_index]
        _commit(folder, dataclasses.replace(index, files=tuple(files), hash_indexes=tuple(hash_indexes)))


@contextlib.contextmanager
def _settling(folder: Path) -> Iterator[Path]:
    """Yield `INCOMING`, and afterwards finish the write, or undo it."""
    try:
        make_folder(folder / INCOMING)
        yield folder / INCOMING
    except BaseException:
        with contextlib.suppress(OSError):  # the next writer tries again
            settle(folder)
        raise
    settle(folder)


def _commit(folder: Path, index: ExportIndex) -> None:
    sync(folder)
    index.write(folder / INCOMING / INDEX)
    if (first_file := folder / INCOMING / FIRST_FILE).exists():
        os.replace(first_file, folder / FIRST_FILE)


def write_rows(
    path: Path, index_folder: Path, index: ExportIndex, sorted_rows: Iterable[Rows], most_rows: int
) -> tuple[RowsFile, tuple[RowsFile, ...]]:
    """Write an LMDB file. Return it, and its hash index if the export wants one."""
    if not index.wants_hash_indexes:
        return lmdb_file.write(path, index.stored_width, most_rows, sorted_rows), ()
    with (index_folder / f"data-{new_id()}.index").open("wb") as file:
        copy = HashIndexWriter(file, index.stored_width)
        return lmdb_file.write(path, index.stored_width, most_rows, copy.passing(sorted_rows)), (copy.finish(),)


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
        if OWN_FILE.fullmatch(path.name) and path.name not in needed:
            path.unlink()
