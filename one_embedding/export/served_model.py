"""The model that a run hands to an export. The layers above make it, since this one knows no model."""

from types import MappingProxyType
from typing import Any, NamedTuple

from .._io.attachments import Attachments
from ..store.snapshots.snapshot import RowSource


class ServedModel(NamedTuple):
    """A run's model and its tables' snapshots. They are opened together, since the run may be replaced at any time."""

    description: dict[str, Any]
    description_version: int
    dense: bytes  # the dense weights, as a safetensors file
    snapshot_name: str
    snapshot: RowSource
    totals: RowSource | None = None  # the table behind its rates
    attachments: Attachments = MappingProxyType({})
