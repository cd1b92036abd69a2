"""Writing streams of Arrow tables to a file that appears whole or not at all."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from .._io.staging import staged
from .values import is_text

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
Writer = Callable[[Path, Any, Iterable[Any]], None]


def _write_parquet(path: Path, schema: Any, tables: Iterable[Any]) -> None:
    with pyarrow.parquet.ParquetWriter(path, schema, write_page_checksum=True) as writer:
        for table in tables:
            writer.write_table(table)


def _write_text(path: Path, tables: Iterable[Any], **options: Any) -> None:
    with pa.output_stream(path) as stream:
        for table in tables:
            pyarrow.csv.write_csv(table, stream, pyarrow.csv.WriteOptions(**options))
            options["include_header"] = False


def _inert(texts: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    texts = texts.cast(pa.string())
    risky = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
    return pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)


def _write_csv(path: Path, schema: Any, tables: Iterable[Any]) -> None:
    names = _inert(pa.array(schema.names)).to_pylist()
    plain_names = all(name.replace("_", "").isalnum() for name in names)
    safe = (pa.table([_inert(c) if is_text(c) else c for c in table.columns], names) for table in tables)
    _write_text(path, safe, quoting_header="none" if plain_names else "needed")


def _write_criteo(path: Path, schema: Any, tables: Iterable[Any]) -> None:
    _write_text(path, tables, include_header=False, delimiter="\t", quoting_style="none")


PREDICTION_FORMATS: dict[str, Writer] = {".csv": _write_csv, ".csv.gz": _write_csv, ".parquet": _write_parquet}
LOG_FORMATS: dict[str, Writer] = {".tsv": _write_criteo, ".tsv.gz": _write_criteo, ".parquet": _write_parquet}


def write_tables(path: Path, formats: dict[str, Writer], tables: Iterable[Any]) -> None:
    """Write at least one table, in the format that the path's ending names."""
    write = next((writer for ending, writer in formats.items() if path.name.endswith(ending)), None)
    if write is None:
        raise ValueError(f"Cannot tell what to write to {path}. End its name in {', '.join(formats)}.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file.")
    stream = iter(tables)
    first = next(stream)
    with staged(path) as draft:
        write(draft, first.schema, itertools.chain([first], stream))
