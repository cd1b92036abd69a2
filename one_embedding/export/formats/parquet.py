"""Weights as Parquet: a column `key`, and a column `embedding` of lists."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from ..._io.parquet import open_file
from ...store.rows import MAX_ROW_FLOATS, RowLayout, Rows
from ..keys_and_weights import EMBEDDING, KEY, ORIGIN, as_keys, as_weights, origin_of
from .handler import ExportJob, Handler


def _write(job: ExportJob) -> dict[str, Any]:
    fields = [(KEY, pa.int64()), (EMBEDDING, pa.list_(pa.float32(), job.dim))]
    schema = pa.schema(fields, {ORIGIN: json.dumps(origin_of(job.source.description, job.source.rows, job.dim))})
    options = {"use_dictionary": False, "compression": "none", "write_statistics": [KEY], "write_page_checksum": True}
    with job.draft() as draft, pyarrow.parquet.ParquetWriter(draft, schema, **options) as writer:
        for rows in job.weights():
            weights = pa.FixedSizeListArray.from_arrays(pa.array(rows.values.reshape(-1)), job.dim)
            writer.write_table(pa.table([rows.keys, weights], schema=schema))
    return {}


class ParquetRows:
    def __init__(self, path: Path, key: str | None, embedding: str | None) -> None:
        self._path, self._columns = path, [key or KEY, embedding or EMBEDDING]
        with open_file(path) as file:
            schema, self.rows = file.schema_arrow, file.metadata.num_rows
            self.origin = (schema.metadata or {}).get(ORIGIN.encode())
        for name, option in zip(self._columns, ("--key-name", "--embedding-name"), strict=True):
            if schema.names.count(name) != 1:
                raise ValueError(f"{path} needs one column {name!r}, and has {schema.names}. Name it with {option}.")
        kind = schema.field(self._columns[1]).type
        if not hasattr(kind, "value_field"):
            raise ValueError(f"{path}: the column {self._columns[1]!r} holds {kind}, but must hold lists of numbers.")
        first = next(self._batches(1), None)
        self.dim = getattr(kind, "list_size", 0)
        if not self.dim and first:  # the type allows any length, so the first row sets it
            self.dim = len(first[1][0].as_py() or ())
        if not 0 < self.dim <= MAX_ROW_FLOATS:
            raise ValueError(f"{path} must begin with an embedding of 1 to {MAX_ROW_FLOATS:,} numbers.")

    def _batches(self, size: int) -> Iterator[Any]:
        with open_file(self._path) as file:
            try:
                for group in range(file.num_row_groups):
                    for batch in file.iter_batches(size, [group], self._columns, use_threads=False):
                        yield batch.select(self._columns)
            except (pa.ArrowException, OSError) as error:
                raise ValueError(f"{self._path} is damaged: {error}") from error

    def scan(self) -> Iterator[Rows]:
        first = 1
        for keys, lists in (batch.columns for batch in self._batches(RowLayout(self.dim).batch_rows)):
            numbers = lists.flatten()
            for bad, per_row, problem in (
                (keys.is_null(), 1, "has no key"),
                (pc.not_equal(pc.list_value_length(lists).fill_null(0), self.dim), 1, f"is not {self.dim} wide"),
                (numbers.is_null(), self.dim, "has a missing number"),
            ):
                if bad.true_count:
                    raise ValueError(f"{self._path}, row {first + bad.index(True).as_py() // per_row} {problem}.")
            weights = as_weights(self._path, numbers.to_numpy(zero_copy_only=False)).reshape(-1, self.dim)
            yield Rows.unused(as_keys(self._path, keys.to_numpy(zero_copy_only=False)), np.array(weights))
            first += len(keys)


HANDLER = Handler(_write, open_rows=ParquetRows)
