"""Formats that are not read. They are refused by name, or they would be taken for a broken CSV."""

import re

from ..chunks import DataError
from .lines import CODECS, File

_UNPACK = f"Unpack it, or compress it as {', '.join(CODECS)}."
_CONVERT = "Save it as Parquet, CSV or JSON lines."
_BY_ENDING = {
    ".xlsx": ("an Excel workbook", _CONVERT),
    ".xls": ("an Excel workbook", _CONVERT),
    ".ods": ("an OpenDocument spreadsheet", _CONVERT),
    ".orc": ("an ORC file", _CONVERT),
    ".pkl": ("a pickle", _CONVERT),
    ".pickle": ("a pickle", _CONVERT),
    ".tfrecord": ("a TFRecord file", _CONVERT),
    ".tfrecords": ("a TFRecord file", _CONVERT),
    ".tar": ("a tar archive", _UNPACK),
    ".tgz": ("a tar archive", _UNPACK),
    ".snappy": ("compressed with Snappy", _UNPACK),
    ".lzma": ("compressed with LZMA", _UNPACK),
}
_BY_FIRST_BYTES = {
    b"PK\x03\x04": ("a zip archive", _UNPACK),
    b"\xfd7zXZ\0": ("compressed with xz", _UNPACK),
    b"7z\xbc\xaf": ("a 7z archive", _UNPACK),
    b"Obj\x01": ("an Avro file", _CONVERT),
    b"ARROW1\0": ("an Arrow or Feather file", _CONVERT),
    b"\x93NUMPY": ("a NumPy array", _CONVERT),
    b"\x89HDF": ("an HDF5 file", _CONVERT),
    b"SQLite format 3\0": ("an SQLite database", _CONVERT),
}
_VOWPAL_WABBIT = re.compile(r"(([-+.\d]+ +){1,3}('?[^\s|]+)?)?\|\S* +\S")
_PADDED_BARS = re.compile(r"[^|\s]*( *\| [^|\s]*)+\s*")


def refuse_foreign_file(path: File) -> None:
    with path.open("rb") as file:
        first_bytes = file.read(16)
    last, *others = [ending.lower() for ending in reversed(path.suffixes)] or [""]
    found = _BY_ENDING.get(others[0] if others and last in CODECS else last)
    found = found or next((kind for magic, kind in _BY_FIRST_BYTES.items() if first_bytes.startswith(magic)), None)
    if found is not None:
        raise DataError(f"{path} is {found[0]}, which is not read. {found[1]}")


def refuse_foreign_text(path: File, first_line: str) -> None:
    start = first_line[:1000]
    if ".vw" in path.suffixes or (_VOWPAL_WABBIT.match(start) and not _PADDED_BARS.fullmatch(start)):
        raise DataError(
            f"{path} is in Vowpal Wabbit's format, which is not read. {_CONVERT} If it is a table with bars between "
            "its columns, pass --separator '|'."
        )
