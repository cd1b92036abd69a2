"""Arrow tables that are stored beside a model, and read through memory maps. They travel as their files' bytes."""

import mmap
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import xxhash

from .errors import DamagedFileError

Attachments = Mapping[str, memoryview]  # by name


def _mapped(file: BinaryIO) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def attachment_of(table: Any) -> memoryview:
    """It is written to a file with no name, so it may be larger than memory."""
    with tempfile.TemporaryFile() as file:
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        file.flush()
        return _mapped(file)


def digest_of_attachment(content: memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def open_attachment(path: Path, digest: str) -> memoryview:
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if digest_of_attachment(content := _mapped(file)) == digest:
                return content
    raise DamagedFileError(f"{path} is damaged: it is missing, or its checksum does not match.")


def table_of(attachments: Attachments, name: str, columns: Mapping[str, Any], owner: Path) -> Any:
    """Read an attachment that must have these columns, of these types and with no nulls."""
    try:
        table = pa.ipc.open_file(pa.py_buffer(attachments[name])).read_all()
        table.validate(full=True)
        if any(table[column].type != kind or table[column].null_count for column, kind in columns.items()):
            raise ValueError("a column has the wrong type")
    except (KeyError, ValueError, OSError, pa.ArrowException) as error:
        raise DamagedFileError(f"{owner} is damaged: its table {name!r} is missing or malformed ({error}).") from error
    return table
