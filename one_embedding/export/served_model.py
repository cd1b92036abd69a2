"""The model that a run hands to an export. The layers above make it, since this one knows no model."""

import dataclasses
from types import MappingProxyType
from typing import Any, NamedTuple

from .._io.attachments import Attachments
from ..store.snapshots.manifest import Description
from ..store.snapshots.snapshot import RowSource
from .index import ExportIndex
from .keys_and_weights import origin_of


class ServedModel(NamedTuple):
    """A run's model and its tables' snapshots. They are opened together, since the run may be replaced at any time."""

    description: dict[str, Any]
    description_version: int
    dense: bytes  # the dense weights, as a safetensors file
    snapshot_name: str
    snapshot: RowSource
    totals: RowSource | None = None  # the table behind its rates
    attachments: Attachments = MappingProxyType({})
    evicts: bool = False  # if so, a key may have totals and no row
    parent_id: str | None = None  # of the snapshot that its run started from


def serving_index(
    model: dict[str, Any], model_version: int, table: Description, rows: int, totals_dim: int, encoding: str
) -> ExportIndex:
    """Return the index of a whole serving export, as yet without its files."""
    return ExportIndex(
        **origin_of(table, rows, table.dim), kind="serving", encoding=encoding, model=model,
        model_version=model_version, table=dataclasses.asdict(dataclasses.replace(table, row_dtype="float32")),
        totals_dim=totals_dim,
    )  # fmt: skip
