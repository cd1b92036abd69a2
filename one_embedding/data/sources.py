"""Finding and opening inputs, and finding columns in them."""

import contextlib
import dataclasses
import difflib
import glob
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from .._io.remote import RemotePath, is_remote, objects_at
from .chunks import DataError, EmptyFileError, Form, MissingColumns, Named, Source, folded, natural_order
from .files import DataFile
from .formats import open_format
from .frames import Frame
from .standard_input import StandardInput

Data = Sequence[Path] | Frame  # as a user names it
P = TypeVar("P", Path, RemotePath)
STANDARD_STREAM = Path("-")
_MARKERS = ("_SUCCESS", "_committed_", "_started_", "_metadata", "_common_metadata", "_temporary", "_delta_log")


class Input(Protocol):
    """A file, a frame, or the beginning of a stream."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> object: ...

    def open(self, form: Form) -> Source: ...

    def digest(self) -> str: ...

    def has_changed(self) -> bool: ...


def _in_order(paths: Iterable[P]) -> list[P]:
    return sorted(paths, key=lambda path: ([natural_order(part) for part in path.parts], path.parts))


def _files_at(path: Path) -> list[Path]:
    if path.name.startswith(_MARKERS) or path.suffix == ".crc":  # Spark and its kin leave these beside the data
        return []
    if path.is_file():
        return [path]
    if path.is_dir():
        if path.is_symlink() and path.resolve() in (parent.resolve() for parent in path.absolute().parents):
            raise DataError(f"{path} links to a folder that holds it. Remove the link, or name the files.")
        visible = (child for child in path.iterdir() if not child.name.startswith((".", "_")))
        return [file for child in _in_order(visible) for file in _files_at(child)]
    if path.exists():
        raise DataError(f"{path} is not a regular file. The data is read more than once, so it cannot be a pipe.")
    if path.is_symlink():
        raise DataError(f"{path} is a broken link: it points to {path.readlink()}. Mend or remove it.")
    return [file for match in _in_order(map(Path, glob.glob(str(path), recursive=True))) for file in _files_at(match)]


def files_at(path: Path) -> Sequence[Path | RemotePath]:
    """Expand a folder, a prefix or a glob. Within them, names that begin with `.` or `_` are left out."""
    if not is_remote(path):
        return list(dict.fromkeys(_files_at(path)))
    objects, spelled_out = objects_at(path)
    return _in_order(one for one in objects if not any(part.startswith((".", "_")) for part in one.parts[spelled_out:]))


def find_inputs(data: Data) -> list[Input]:
    """Expand folders and globs, each in order of name."""
    if isinstance(data, Frame):
        return [data]
    files: list[Path | RemotePath] = []
    for path in data:
        if path == STANDARD_STREAM and not path.exists():
            raise DataError(
                "Only `train` and `predict` read standard input, and then nothing else. Name the data files."
            )
        found = files_at(path)
        if not found and is_remote(path):
            raise DataError(f"{RemotePath(path)} holds no files. Name the data files.")
        if not found and not (path.exists() and path.name.startswith(("_", "."))):
            raise DataError(f"{path} {'holds no files' if path.exists() else 'does not exist'}. Name the data files.")
        files += found
    if not files:
        raise DataError("No data files were named.")
    return [DataFile(path) for path in files]


def open_sources(inputs: Sequence[Input], form: Form, like_first: bool = False) -> list[Source]:
    """Empty files are skipped. With `like_first`, the first one gives its columns to those that have no header."""
    sources: list[Source] = []
    for one in inputs:
        with contextlib.suppress(EmptyFileError):
            sources.append(one.open(form))
        if like_first and len(sources) == 1:
            form = dataclasses.replace(sources[0].form, has_header=form.has_header)
    if not sources:
        raise DataError(f"{listed(inputs)} has no rows.")
    if len(schemaless := [source for source in sources if source.is_schemaless]) > 1:  # writers leave out null keys
        names = dict.fromkeys(name for one in schemaless for name in one.names if name not in one.partitions)
        structs = {name for one in schemaless for name in one.structs}
        for source in schemaless:
            present = set(map(folded, source.names))
            source.add_columns([name for name in names if folded(name) not in present], structs)
    return sources


def open_standard_input(form: Form) -> Source:
    return open_format(StandardInput(), form)


def listed(inputs: Sequence[Input | Source]) -> str:
    return ", ".join(str(one.path) for one in inputs[:3]) + (", ..." if len(inputs) > 3 else "")


def first_warnings(sources: Sequence[Source]) -> list[str]:
    """Say what the first few files left out, as far as they have been read."""
    return [warning for source in sources for warning in source.warnings()][:5]


def find_column(source: Named, name: str) -> str:
    """Return a column's name as this file spells it."""
    if name in source.names:
        return name
    return spell_columns(source, [name])[name]


def spell_columns(source: Named, names: Sequence[str]) -> dict[str, str]:
    """`find_column` for several. A mistake names all that are missing, and suggests none of those that were found."""
    spellings = {folded(own): own for own in source.names}
    if missing := [name for name in dict.fromkeys(names) if folded(name) not in spellings]:
        spare = spellings.keys() - set(map(folded, names))
        nearest = difflib.get_close_matches(folded(missing[0]), spare, n=1, cutoff=0)
        hint = f" The nearest is {spellings[nearest[0]]!r}." if nearest else ""
        others = f" It also lacks {', '.join(map(repr, missing[1:]))}." if missing[1:] else ""
        raise MissingColumns(f"{source.path} has no column {missing[0]!r}.{hint}{others}", missing)
    return {name: spellings[folded(name)] for name in names}


def has_column(source: Source, name: str) -> bool:
    return folded(name) in map(folded, [*source.names, *source.structs])


def find_struct(source: Source, name: str) -> str | None:
    return next((own for own in source.structs if folded(own) == folded(name)), None)


def find_fields(source: Source, name: str) -> list[str]:
    """Return the columns that a name stands for: itself, or a struct's fields."""
    if (struct := find_struct(source, name)) is None:
        return [find_column(source, name)]
    return [own for own in source.names if own.startswith(f"{struct}.")]
