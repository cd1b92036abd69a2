"""`export --column`: one column's embeddings, beside the values that they belong to."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._io.progress import Progress
from .._io.remote import RemotePath, is_remote
from ..data import lists, values
from ..data.chunks import Chunk, DataError, Source, id_column
from ..data.columns import plain
from ..data.kept import KeptColumns
from ..data.output import PREDICTION_FORMATS, check_not_an_input, write_tables
from ..data.schema import Schema
from ..data.sources import Data, Input, find_inputs, listed, open_sources
from ..store.index import KeyIndex
from .models import MODELS
from .retrieval.catalogue import Catalogue
from .stored_model import StoredModel

_PARQUET = {".parquet": PREDICTION_FORMATS[".parquet"]}


def _values(sources: list[Source], name: str, schema: Schema, progress: Progress) -> Iterator[tuple[Any, np.ndarray]]:
    """Yield a column's values, or its lists' entries, with their keys."""
    counts = [source.count_rows() or 0 for source in sources]
    if not any(counts):
        raise DataError(f"{listed(sources)} has no rows.")
    kept = KeptColumns(sources, [name], can_look_ahead=True)
    progress.start("exporting", sum(counts))
    for source in sources:
        spelled = kept.spelling_in(source)[name]
        for piece in source.pieces([spelled]):
            chunk = piece.parse()
            if name in schema.bags:
                chunk = lists.entries(chunk, spelled, schema.reading.list_separator).chunk
                column = plain(chunk.columns[spelled])
                if pa.types.is_struct(column.type) and "id" in column.type.names:
                    chunk = Chunk(pa.table({spelled: pc.struct_field(column, "id")}), chunk.place)
            keys, table = values.keys(chunk, spelled, schema.feature_of(name), schema.rules), chunk.columns
            if name in schema.bags:
                yield plain(table[spelled]).cast(pa.string()), keys  # files need not agree on their entries' type
            else:
                yield kept.in_common_types(table.select([spelled]))[name], keys
            progress.advance(piece.rows)


def _export_catalogue(stored: StoredModel, inputs: list[Input], out: Path, progress: Progress) -> dict[str, Any]:
    """Write the vectors that are searched: all of them, or those of the items in some files."""
    run = stored.run
    catalogue, [name] = Catalogue.stored(stored.attachments, run.settings.dim, run.folder), run.schema.bags
    table, unknown = catalogue.table.select(["id", "key", "vector"]).rename_columns(["value", "key", "embedding"]), 0
    if inputs:
        as_single_ids = dataclasses.replace(run.schema, sparse=[name], bags=[])
        found = _values(open_sources(inputs, as_single_ids.form), name, as_single_ids, progress)
        wanted = np.unique(np.concatenate([np.unique(keys) for _, keys in found]))
        table = table.filter(np.isin(catalogue.keys, wanted))
        unknown = len(wanted) - len(table)
    write_tables(out, _PARQUET, [table])
    return {"out": str(out), "column": name, "rows": len(table), "values_without_rows": unknown}


def _check_free(out: Path, overwrite: bool) -> None:
    if (RemotePath(out).is_file() if is_remote(out) else out.exists()) and not overwrite:
        raise FileExistsError(f"{out} exists. Choose another --out, or replace it with --overwrite.")


def export_column(
    folder: Path, column: str, data: Data, out: Path, overwrite: bool, progress: Progress
) -> dict[str, Any]:
    """Write each distinct value that has a row of its own, as it is first spelled in the data."""
    inputs, stored = find_inputs(data) if data else [], StoredModel.open(folder, progress)
    check_not_an_input(out, inputs)
    schema, dim, width = stored.run.schema, stored.run.settings.dim, stored.rows.embedding_dim
    if stored.run.is_retrieval:
        owners = {name: own for own in stored.run.descriptions.values() for name in (*own.sparse, *own.bags)}
        column = id_column(column, [*schema.bags, *owners])
        if column in schema.bags:
            _check_free(out, overwrite)
            return _export_catalogue(stored, inputs, out, progress)
        schema = owners[column]
    if not data:
        raise ValueError("A model keeps its values' keys only. Name files that hold the values, with --values-from.")
    _check_free(out, overwrite)
    name, seen, written = id_column(column, [*schema.sparse, *schema.bags]), KeyIndex(), 0
    has_embedding = width >= dim and getattr(MODELS.get(stored.run.settings.model), "uses_embeddings", True)
    has_bias = width > dim or not has_embedding

    # A list of the values alone will do, if it has a header.
    form = dataclasses.replace(schema.form, optional=[other for other in schema.file_columns if other != name])

    def tables() -> Iterator[Any]:
        nonlocal written
        for raw, keys in _values(list(open_sources(inputs, form)), name, schema, progress):
            firsts = np.sort(np.unique(keys, return_index=True)[1])
            firsts = firsts[seen.find(keys[firsts]) < 0]
            seen.assign(keys[firsts], np.zeros(len(firsts), np.int64))
            rows, known = stored.read(keys[firsts, None])
            firsts, rows = firsts[known[:, 0]], rows[known]
            columns = {"value": raw.take(firsts), "key": keys[firsts]}
            if has_embedding:
                columns["embedding"] = pa.FixedSizeListArray.from_arrays(pa.array(rows[:, :dim].ravel()), dim)
            if has_bias:
                columns["bias"] = rows[:, width - 1]
            written += len(firsts)
            yield pa.table(columns)

    write_tables(out, _PARQUET, tables())
    return {"out": str(out), "column": name, "rows": written, "values_without_rows": len(seen) - written}
