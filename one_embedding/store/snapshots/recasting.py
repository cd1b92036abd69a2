"""Rows with their weights in another number type."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from ...kernels import backend
from ..rows import RowLayout, Rows
from .snapshot import RowSource


def with_float32_weights(values: np.ndarray, layout: RowLayout) -> np.ndarray:
    """Return stored rows with float32 weights."""
    if layout.dtype == "float32":
        return values
    out = np.empty((len(values), dataclasses.replace(layout, dtype="float32").width), np.float32)
    backend("cpu").unpack_rows(
        np.ascontiguousarray(values), np.arange(len(out)), layout.dim, layout.dtype == "bfloat16", out
    )
    return out


class _Recast:
    def __init__(self, source: RowSource, dtype: str, layout: RowLayout | None) -> None:
        self._source, self.label, self.rows = source, source.label, source.rows
        self._given = layout or source.description.layout
        self.description = dataclasses.replace(
            source.description, dim=self._given.dim, state=self._given.state, row_dtype=dtype
        )

    def _converted(self, rows: Rows) -> Rows:
        values, layout = with_float32_weights(rows.values[:, : self._given.width], self._given), self.description.layout
        if layout.dtype == "float32":
            return rows._replace(values=values)
        out, overflow = np.empty((len(values), layout.width), np.float32), np.zeros(1, np.bool_)
        form = layout.dim, layout.dtype == "bfloat16", 0
        backend("cpu").pack_rows(np.ascontiguousarray(values), rows.keys, np.arange(len(out)), *form, out, overflow)
        if overflow[0]:
            raise OverflowError(f"{self.label} has a weight that {layout.dtype} cannot hold. Load it as float32.")
        return rows._replace(values=out)

    def scan(self) -> Iterator[Rows]:
        return map(self._converted, self._source.scan())

    def replay(self) -> Iterator[Rows]:
        return map(self._converted, self._source.replay())


def recast(source: RowSource, dtype: str = "float32", layout: RowLayout | None = None) -> RowSource:
    """`layout` says how to read the start of the source's rows, if not as it describes them."""
    return source if source.description.row_dtype == dtype else _Recast(source, dtype, layout)
