"""From histories, through a table's rows and a network, to queries and their losses.

An item has one vector, of length 1, as an input and as a candidate. So a finished model needs only its catalogue's
vectors, and a score is a cosine.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ... import nn
from ..._tensor import Tensor
from ...core.devices import device
from ...core.generator import numbers
from ...data.events.descriptions import Descriptions
from ...data.events.sequences import START, Sequences
from ...data.examples import Examples
from ...data.ragged import Ragged
from ...embedding.lookups import RowLookup
from ...ops.creation import zeros
from ...ops.gathering import take
from ...ops.layers.bags import pool
from ...ops.layers.classification import sparse_softmax_cross_entropy
from ...ops.layers.linear import linear
from ...ops.sampling import randn
from ...transport.group import Group
from ..models import RETRIEVERS
from ..models.sequences import Layout, SequenceShape
from ..run import Run
from ..task_model import TaskModel
from .negatives import Negatives

_ITEMS_AT_ONCE = 8192  # each one is scored against each of the others
_ID_DROPOUT = 0.1  # the share of items that a step knows by their columns alone, as it will know new ones


class Losses(NamedTuple):
    values: Tensor  # (rows, 1)


def shape_of(run: Run) -> SequenceShape:
    settings = run.settings
    hidden = settings.hidden and tuple(settings.hidden)
    return SequenceShape(
        settings.dim, settings.history_length, settings.dropout, settings.blocks, settings.heads, hidden
    )


def _of_length_1(x: Tensor) -> Tensor:
    return x * ((x * x).sum(1, keepdim=True) + 1e-20).rsqrt()


class RetrievalModel(TaskModel):
    ids_at_once = _ITEMS_AT_ONCE

    def __init__(self, run: Run, descriptions: Mapping[str, Descriptions], group: Group) -> None:
        super().__init__()
        settings, self.descriptions, self._is_alone = run.settings, descriptions, group.size == 1
        self._dim, self._temperature = settings.dim, settings.temperature
        self.network = RETRIEVERS[settings.model](shape_of(run))
        self._widths = {role: len(schema.means) for role, schema in run.descriptions.items()}
        self.of_numbers = nn.ParameterDict(
            {
                role: nn.Parameter(randn(self._dim, width) * settings.init_std)
                for role, width in self._widths.items()
                if width
            }
        )
        self.register_buffer("_no_row", zeros(1, self._dim), persistent=False)
        self.negatives: Negatives | None = None  # for training

    @property
    def device(self) -> device:
        return self._no_row.device

    def inputs(self, batch: Examples) -> Sequences:
        return Sequences.of(batch)

    def keys_to_prefetch(self, inputs: Sequences) -> Sequence[Tensor]:
        return [self._send(inputs.items.values)]

    def _rows(self, keys: np.ndarray, lookup: RowLookup) -> tuple[Tensor, Tensor | None]:
        """A key with no row reads as zeros."""
        if not len(keys) and self._is_alone:  # otherwise other ranks may have keys for this one
            return self._no_row[:0], None
        rows, known = lookup.rows_or(self._send(keys), self._send(keys))
        return rows if known is None else rows * known.unsqueeze(1), known

    def _columns(self, role: str, keys: np.ndarray, lookup: RowLookup) -> Tensor:
        width = self._widths[role]
        values, scales, own_numbers = self.descriptions[role].of(keys, width)
        total = pool(self._rows(values.values, lookup)[0], self._send(values.offsets)._array, self._send(scales))
        return total + linear(self._send(own_numbers) / width**0.5, self.of_numbers[role]) if width else total

    def item_vectors(self, keys: np.ndarray, lookup: RowLookup) -> tuple[Tensor, Tensor | None]:
        """Return the vectors, which are zeros where nothing is known, and which items have rows. None means all."""
        rows, known = self._rows(keys, lookup)
        has_id = keys != START
        if "items" in self.descriptions and self.training:
            has_id &= (numbers(None).random(len(keys)) >= _ID_DROPOUT) | ~self.descriptions["items"].has(keys)
        if not has_id.all():
            rows = rows * self._send(has_id[:, None])
        if "items" in self.descriptions:
            rows = rows + self._columns("items", keys, lookup)
        return _of_length_1(rows), known

    def queries(
        self, users: np.ndarray, inputs: Ragged, vectors: Tensor, wanted: np.ndarray, lookup: RowLookup
    ) -> Tensor:
        """`vectors` are those of the inputs' items. Return the query after each of the `wanted` positions."""
        own = None
        if "users" in self.descriptions:
            own = self._take(_of_length_1(self._columns("users", users, lookup)), inputs.owners)
        return _of_length_1(self._take(self.network(vectors, own, Layout.of(inputs, vectors)), wanted))

    def _take(self, x: Tensor, rows: np.ndarray) -> Tensor:
        return take(x, 0, self._send(rows)._array)

    def forward(self, rows: Sequences, lookup: RowLookup, totals: None) -> Losses:
        assert self.negatives is not None
        inputs, targets = rows.items.without_last(1), rows.items.last(rows.targets)
        candidates, log_chances = self.negatives.candidates(targets.values, numbers(None))
        keys = np.concatenate([candidates, np.setdiff1d(inputs.values, candidates)])
        vectors, order = self.item_vectors(keys, lookup)[0], keys.argsort()
        own_vectors = self._take(vectors, order[keys.searchsorted(inputs.values, sorter=order)])
        queries = self.queries(rows.users, inputs, own_vectors, np.flatnonzero(inputs.are_last(rows.targets)), lookup)
        # A candidate that is often drawn would be pushed down more than it deserves (Bengio and Senécal, 2008).
        logits = linear(queries / self._temperature, vectors[: len(candidates)], self._send(-log_chances))
        losses = sparse_softmax_cross_entropy(self._send(candidates.searchsorted(targets.values)), logits)
        return Losses(pool(losses.unsqueeze(1), self._send(targets.offsets)._array, losses.new_ones(len(losses))))
