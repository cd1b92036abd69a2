"""From examples, through a table's rows and a network, to outputs."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from .._tensor import Tensor
from ..core.devices import device
from ..data.examples import Examples
from ..data.schema import Schema
from ..embedding.lookups import RowLookup
from ..ops.creation import from_numpy, zeros
from ..ops.gathering import take
from ..ops.joining import cat, stack
from ..ops.layers.bags import pool
from ..transport.group import Group
from .bins import Bins
from .models import Network
from .models.features import MAX_HISTORY, Axis, Features, History, InputNames, Shape
from .models.sizes import rows_at_once
from .task_model import TaskModel
from .tasks import Task

# A first-order weight's gradient is so much larger than an embedding's that it would set a row-wise rate alone.
_ROW_WISE_DAMPING = 1 / 32
_INDEPENDENT_RATES = 3  # columns overlap, so at first all of their rates together count as this many
_GATE_SCALE = 10  # an adaptive optimizer would take a thousand steps to open a gate
_COUNT_SCALE = 4  # of a count's logarithm, to bring it near the size of other inputs

Totals = Callable[[Tensor], Tensor]  # gives each key's count and the sum of each label, or zeros


class Inputs(NamedTuple):
    """A batch on the model's device."""

    dense: Tensor
    ids: Tensor
    bag_keys: Tensor
    bag_shared_keys: Tensor
    bag_keeps_rare: Tensor | None  # for each key, False if it reads as zeros unless it has a row
    bag_offsets: Tensor
    bag_scales: Tensor
    histories: list[tuple[Tensor, Tensor]]  # each one's places in `bag_keys`, and its mask
    bins: Tensor | None


@dataclass(frozen=True)
class Number:
    """Names an input that is a number. It has no gate, so an added one's weights start at 0."""

    name: str


class Outputs(NamedTuple):
    values: Tensor  # (rows, labels). The task says what they mean
    ids_known: Tensor | None  # which of the ids have rows; None if all do
    bag_keys_known: Tensor | None


def shape_of(network: Network, schema: Schema, settings: Any) -> Shape:
    kinds = ["count", *(["rate"] if len(schema.labels) == 1 else (f"rate:{label}" for label in schema.labels))]
    dense = (*schema.dense_names, *(f"{name}:{kind}" for kind in kinds for name in settings.rates))
    fields = (*schema.ids, *schema.bags, *(f"{name}:bin" for name in schema.dense if name in schema.bin_edges))
    return Shape(
        len(dense), len(fields), settings.dim, len(schema.labels),
        histories=len(schema.histories) if getattr(network, "uses_histories", False) else 0,
        dropout=settings.dropout, hidden=settings.hidden and tuple(settings.hidden), batch_norm=settings.batch_norm,
        cross_layers=settings.cross_layers, dense_names=dense, field_names=fields, label_names=tuple(schema.labels),
        began_with_numbers=schema.began_with_numbers,
    )  # fmt: skip


def rated_places(schema: Schema, settings: Any) -> list[int]:
    return [schema.ids.index(name) for name in settings.rates]


def column_dims(network: Network | None, dim: int) -> list[int]:
    """A row holds the embedding, then the first-order weight, as far as the network uses them."""
    dims = [dim] if getattr(network, "uses_embeddings", True) else []
    return [*dims, 1] if getattr(network, "uses_weights", False) else dims


class RankingModel(TaskModel):
    """Gathers each column's rows, and has a network turn them into one output for each label. It holds no table."""

    def __init__(self, network: Network, schema: Schema, settings: Any, task: Task, group: Group) -> None:
        super().__init__()
        self._schema, self._has_weights = schema, getattr(network, "uses_weights", False)
        self.histories = schema.histories if getattr(network, "uses_histories", False) else {}
        self._dim = settings.dim if getattr(network, "uses_embeddings", True) else 0
        self._damps_weights = settings.optimizer == "rowwise_adagrad" and self._dim > 0
        self._is_alone = group.size == 1
        self._task, self._shape = task, shape_of(network, schema, settings)
        self.network, self.rows_at_once = network(self._shape), rows_at_once(network, self._shape)
        self.row_width = sum(column_dims(network, settings.dim))
        self.bins = Bins(schema, self.row_width, settings.init_std) if schema.bin_edges else None
        self._rated = rated_places(schema, settings)
        # Rates are nearly predictions already, so each also goes straight to its label's output.
        self.rate_weights = None
        if self._rated:
            first_weight = min(_INDEPENDENT_RATES / len(self._rated), 1.0)
            self.rate_weights = nn.Parameter(zeros(len(schema.labels), len(self._rated)) + first_weight)
        # An added column's embeddings are multiplied by a weight that starts at 0, so that adding it changes nothing.
        added, fields = schema.added_fields, self._shape.field_names
        self.gates = nn.Parameter(zeros(len(added))) if added else None
        self._gate_places = [added.index(name) if name in added else len(added) for name in fields]
        self._gate_scale = 1 if settings.optimizer == "sgd" else _GATE_SCALE
        self.register_buffer("prior", zeros(len(schema.labels)))  # the task's constant, added to every output
        self.register_buffer("_shared_keys", from_numpy(schema.shared_keys(schema.ids)), persistent=False)
        self.register_buffer("_rated_places", from_numpy(np.array(self._rated, np.int64)), persistent=False)
        self._bag_shared_keys = schema.shared_keys(schema.bags)

    @property
    def device(self) -> device:
        return self.prior.device

    def keys_to_prefetch(self, inputs: Inputs) -> Sequence[Tensor]:
        return inputs.ids, inputs.bag_keys

    def own_rows(self) -> Sequence[Tensor]:
        return () if self.bins is None else (self.bins.rows,)

    def axes(self) -> list[Axis]:
        """Return the dimensions of the weights that depend on the columns."""
        shape, schema = self._shape, self._schema

        def values(kind: str, names: Iterable[str]) -> list[Hashable]:
            return [(kind, name, number) for name in names for number in range(shape.dim)]

        fields, numbers = shape.field_names, map(Number, shape.dense_names)
        names = InputNames([*numbers], [*fields], values("field", fields), values("history", self.histories))
        axes = self.network.axes(names)
        if self.bins is not None:
            axes.append(Axis(self.bins.rows, 0, self.bins.names))
        if self.rate_weights is not None:
            axes.append(Axis(self.rate_weights, 1, [Number(schema.ids[place]) for place in self._rated]))
        return axes if self.gates is None else [*axes, Axis(self.gates, 0, schema.added_fields)]

    def inputs(self, batch: Examples, on_host: bool = False) -> Inputs:
        send, bags, offsets, histories = from_numpy if on_host else self._send, batch.bags, batch.bags.offsets, []
        for column in map(self._schema.bags.index, self.histories):
            lengths, ends = bags.lengths[:, column, None], offsets[1:].reshape(len(batch), -1)[:, column, None]
            back = np.arange(min(max(lengths.max(), 1), MAX_HISTORY), 0, -1)
            histories.append((send(np.maximum(ends - back, 0)), send((back <= lengths).astype(np.float32))))
        shared = np.repeat(np.tile(self._bag_shared_keys, len(batch)), bags.lengths.reshape(-1))
        keeps_rare = None
        if self._schema.omits_rare_history:
            keeps_rare = send(
                np.array([name not in self._schema.histories for name in self._schema.bags])[bags.columns]
            )
        dense, ids, keys = send(batch.dense), send(batch.ids), send(bags.keys)
        bins = None if self.bins is None else send(self.bins.numbers(batch))
        return Inputs(dense, ids, keys, send(shared), keeps_rare, send(offsets), send(bags.scales), histories, bins)

    def _rows(self, lookup: RowLookup, keys: Tensor, shared_keys: Tensor) -> tuple[Tensor, Tensor | None]:
        if not keys.numel() and self._is_alone:  # otherwise other ranks may have keys for this one
            return self.prior.new_zeros(*keys.shape, lookup.embedding_dim), None
        return lookup.rows_or(keys, shared_keys)

    def _first_order(self, rows: Tensor) -> Tensor:
        weights = rows[..., -1]
        if self._damps_weights:
            return weights.detach() + (weights - weights.detach()) * _ROW_WISE_DAMPING
        return weights

    def _totals(self, ids: Tensor, known: Tensor | None, totals_of: Totals) -> Tensor:
        """A value with no embedding has no history either, as in an export, which holds the two in one row."""
        places = self._rated_places._array  # indexing would wait for a GPU, to check them
        totals = totals_of(take(ids, 1, places))
        return totals if known is None else totals * take(known, 1, places).unsqueeze(2)

    def forward(self, x: Inputs, lookup: RowLookup, totals_of: Totals | None) -> Outputs:
        rows, ids_known = self._rows(lookup, x.ids, self._shared_keys)
        histories, bag_keys_known = [], None
        if self._schema.bags:
            entries, bag_keys_known = self._rows(lookup, x.bag_keys, x.bag_shared_keys)
            # Histories fill with new items as time passes, so a shared row there would come to outweigh the rest.
            if x.bag_keeps_rare is not None and bag_keys_known is not None:
                entries = entries * (bag_keys_known | x.bag_keeps_rare).unsqueeze(1)
            for places, mask in x.histories:
                past = entries[places] if len(entries) else entries.new_zeros(*places.shape, entries.shape[1])
                histories.append((past, mask))
            pooled = pool(entries, x.bag_offsets._array, x.bag_scales)
            rows = cat([rows, pooled.reshape(len(rows), len(self._schema.bags), -1)], 1)
        if self.bins is not None:
            rows = cat([rows, self.bins(x.bins)], 1)
        totals = None if totals_of is None else self._totals(x.ids, ids_known, totals_of)
        return Outputs(self.outputs_of(x.dense, rows, totals, histories), ids_known, bag_keys_known)

    def outputs_of(
        self, dense: Tensor, rows: Tensor, totals: Tensor | None, pasts: list[tuple[Tensor, Tensor]]
    ) -> Tensor:
        """The part that is traced. It takes each field's row, and each history's rows and mask."""
        baseline, histories = self.prior, []
        if self.gates is not None:
            gates = cat([self.gates * self._gate_scale, self.gates.new_ones(1)])[self._gate_places]
            rows, fields = rows * gates.unsqueeze(1), self._shape.field_names
            pasts = [
                (past * gates[fields.index(name)], mask)
                for name, (past, mask) in zip(self.histories, pasts, strict=True)
            ]
        if totals is not None:
            counts = totals[..., 0]
            lifts = self._task.lifts(counts, totals[..., 1:])
            dense = cat([dense, counts.log1p() / _COUNT_SCALE, *lifts], 1)
            baseline = baseline + (stack(lifts, 1) * self.rate_weights).sum(2)
        for item, (past, mask) in zip(self.histories.values(), pasts, strict=True):
            candidate = rows[:, self._schema.sparse.index(item), : self._dim]
            histories.append(History(past[..., : self._dim], mask, candidate))
        parts: Any = (rows[..., :-1], self._first_order(rows)) if self._has_weights else (rows, None)
        logits = self.network(Features(dense, parts[0], parts[1], tuple(histories)).named(self._shape))
        logits = logits.unsqueeze(1) if logits.ndim == 1 else logits
        if logits.shape != (len(rows), len(self.prior)):
            raise ValueError(
                f"The model gives logits of shape {tuple(logits.shape)} for {len(rows)} rows and {len(self.prior)} "
                "label(s). For several labels, use --model mmoe."
            )
        return logits + baseline
