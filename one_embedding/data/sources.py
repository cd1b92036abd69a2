"""Opening input files, and finding columns in them."""

import difflib
import glob
from collections.abc import Iterable
from pathlib import Path

from .chunks import DataError, Form, Named
from .formats import FORMATS
from .watching import WatchedSource


def _files_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():  # Spark and its kin leave markers and checksums beside the data
        if path.is_symlink() and path.resolve() in (parent.resolve() for parent in path.absolute().parents):
            raise DataError(f"{path} links to a folder that holds it. Remove the link, or name the files.")
        visible = (child for child in sorted(path.iterdir()) if not child.name.startswith((".", "_")))
        return [file for child in visible for file in _files_at(child)]
    if path.exists():
        raise DataError(f"{path} is not a regular file. The data is read more than once, so it cannot be a pipe.")
    if path.is_symlink():
        raise DataError(f"{path} is a broken link: it points to {path.readlink()}. Mend or remove it.")
    return [file for match in sorted(glob.glob(str(path), recursive=True)) for file in _files_at(Path(match))]


def data_files(paths: Iterable[Path]) -> list[Path]:
    """Expand folders and globs, each in order of name."""
    files = []
    for path in paths:
        if not (found := list(dict.fromkeys(_files_at(path)))):
            raise DataError(f"{path} {'holds no files' if path.exists() else 'does not exist'}. Name the data files.")
        files += found
    if not files:
        raise DataError("No data files were named.")
    return files


def open_source(path: Path, form: Form) -> WatchedSource:
    return WatchedSource(path, lambda: next(kind(path, form) for kind in FORMATS if kind.recognises(path)))


def find_column(source: Named, name: str) -> str:
    """Return a column's name as this file spells it."""
    spellings = {own.casefold(): own for own in source.names}
    if name.casefold() not in spellings:
        nearest = difflib.get_close_matches(name.casefold(), spellings, n=1, cutoff=0)
        hint = f" The nearest is {spellings[nearest[0]]!r}." if nearest else ""
        raise DataError(f"{source.path} has no column {name!r}.{hint}")
    return spellings[name.casefold()]
