"""Writing streams of Arrow tables to a file that appears whole or not at all, or to standard output."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from .._io.remote import is_remote, uploaded
from .._io.staging import staged
from .columns import is_text, plain
from .sources import STANDARD_STREAM, Input

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_HARMLESS = r"^ *[-+@][-+@.,/: \pL\pN_]*$"  # numbers, handles, phone numbers and ids, which can call nothing
Writer = Callable[[Any, Any, Iterable[Any]], list[str]]  # returns warnings


def _write_parquet(path: Path, schema: Any, tables: Iterable[Any]) -> list[str]:
    with pyarrow.parquet.ParquetWriter(path, schema, write_page_checksum=True) as writer:
        for table in tables:
            writer.write_table(table)
    return []


def _write_text(target: Any, tables: Iterable[Any], **options: Any) -> None:
    with pa.output_stream(target) as stream:
        for table in tables:
            pyarrow.csv.write_csv(table, stream, pyarrow.csv.WriteOptions(**options))
            options["include_header"] = False


def _inert(texts: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _HARMLESS))
    return pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)


def _for_csv(name: str, column: Any) -> Any:
    column, mend = plain(column), "which a CSV cannot hold. End --out in .parquet."
    if pa.types.is_nested(column.type) or pa.types.is_duration(column.type) or pa.types.is_interval(column.type):
        raise ValueError(f"The column {name!r} holds {column.type} values, {mend}")
    try:
        return column.cast(pa.string()) if is_text(column) else column
    except pa.ArrowInvalid:
        raise ValueError(f"The column {name!r} holds bytes that are not text, {mend}") from None


def _write_csv(target: Any, schema: Any, tables: Iterable[Any]) -> list[str]:
    names, with_formulas = _inert(pa.array(schema.names)).to_pylist(), {}

    def safe_columns(table: Any) -> Iterator[Any]:
        for name in schema.names:
            column = _for_csv(name, table[name])
            safe = _inert(column) if is_text(column) else column
            if is_text(column) and safe != column:
                with_formulas[name] = True
            yield safe

    plain_names = all(name.replace("_", "").isalnum() for name in names)
    safe_tables = (pa.table(list(safe_columns(table)), names) for table in tables)
    _write_text(target, safe_tables, quoting_header="none" if plain_names else "needed")
    return [
        f"{name!r} has text that a spreadsheet would run as a formula, which is written after an apostrophe. "
        "A .parquet file keeps it as it is."
        for name in with_formulas
    ]


def _write_criteo(path: Path, schema: Any, tables: Iterable[Any]) -> list[str]:
    _write_text(path, tables, include_header=False, delimiter="\t", quoting_style="none")
    return []


PREDICTION_FORMATS: dict[str, Writer] = {".csv": _write_csv, ".csv.gz": _write_csv, ".parquet": _write_parquet}
LOG_FORMATS: dict[str, Writer] = {".tsv": _write_criteo, ".tsv.gz": _write_criteo, ".parquet": _write_parquet}


def check_not_an_input(out: Path, inputs: Iterable[Input]) -> None:
    if out.exists() and any(isinstance(one.path, Path) and out.samefile(one.path) for one in inputs):
        raise ValueError(f"--out {out} is one of the inputs. Write to another file.")


def write_tables(path: Path, formats: dict[str, Writer], tables: Iterable[Any]) -> list[str]:
    """Write the format that the path's ending names, and return warnings. Standard output takes a CSV."""
    file_name = "out.csv" if path == STANDARD_STREAM else path.name
    write = next((writer for ending, writer in formats.items() if file_name.endswith(ending)), None)
    if write is None:
        raise ValueError(f"Cannot tell what to write to {path}. End its name in {', '.join(formats)}.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file.")
    stream = iter(tables)
    if (first := next(stream, None)) is None:
        raise ValueError("The input has no rows.")
    if path == STANDARD_STREAM:
        sys.stdout.flush()
        with open(sys.stdout.fileno(), "wb", closefd=False) as standard_output:
            return write(standard_output, first.schema, itertools.chain([first], stream))
    with uploaded(path) if is_remote(path) else staged(path) as draft:
        return write(draft, first.schema, itertools.chain([first], stream))
