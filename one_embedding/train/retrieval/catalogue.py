"""The items that a model can recommend."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._io.attachments import Attachments, table_of
from ..._io.errors import DamagedFileError
from ...core.grad_mode import no_grad
from ...data.columns import plain
from ...data.events.files import Ids
from ...data.ragged import places_in
from ...embedding.lookups import LiveRows
from .model import RetrievalModel

_ITEMS_AT_ONCE = 1 << 16


class KnownItems(NamedTuple):
    """All that a run has met, in order of key."""

    ids: Ids
    earlier_counts: np.ndarray  # of events, in the runs that it started from
    needs_no_row: np.ndarray  # it is in this run's --items, or has been in the catalogue without any event


class Catalogue:
    def __init__(self, table: Any) -> None:
        """The table is in order of key."""
        self.table, self.ids = table, plain(table["id"])
        self.keys, self.counts = plain(table["key"]).to_numpy(), plain(table["count"]).to_numpy()
        self.vectors = plain(table["vector"]).values.to_numpy().reshape(len(table), table["vector"].type.list_size)

    @classmethod
    def stored(cls, attachments: Attachments, dim: int, folder: Path) -> "Catalogue":
        columns = {"key": pa.int64(), "count": pa.int64(), "vector": pa.list_(pa.float32(), dim)}
        table = table_of(attachments, "catalogue", columns, folder)
        if "id" not in table.column_names:
            raise DamagedFileError(f"{folder} is damaged: its catalogue has no ids.")
        return cls(table)

    @classmethod
    @no_grad()
    def of_model(cls, model: RetrievalModel, rows: LiveRows, items: KnownItems, counts: np.ndarray) -> "Catalogue":
        """An item whose row has been evicted is left out, as is one of which the model knows nothing."""
        model.eval()
        keys, size = items.ids.keys, 0
        vectors, is_kept = np.empty((len(keys), rows.embedding_dim), np.float32), items.needs_no_row.copy()
        for start in range(0, len(keys), _ITEMS_AT_ONCE):
            part = slice(start, start + _ITEMS_AT_ONCE)
            on_device, known = model.item_vectors(keys[part], rows)
            found = on_device.numpy()
            is_kept[part] = (is_kept[part] | (True if known is None else known.numpy())) & found.any(1)
            found = found[is_kept[part]]
            vectors[size : size + len(found)], size = found, size + len(found)
        columns = {"id": items.ids.written, "key": keys, "count": items.earlier_counts + counts}
        lists = pa.FixedSizeListArray.from_arrays(pa.array(vectors[:size].reshape(-1)), rows.embedding_dim)
        return cls(pa.table(columns).filter(is_kept).append_column("vector", lists))

    def __len__(self) -> int:
        return len(self.keys)

    def places_of(self, keys: np.ndarray) -> np.ndarray:
        return places_in(self.keys, keys)

    @cached_property
    def popularity(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The places from the most popular item down, their shares of all events, and each place's rank there."""
        order = np.argsort(-self.counts, kind="stable")
        return order, (self.counts[order] / max(self.counts.sum(), 1)).astype(np.float32), order.argsort()
