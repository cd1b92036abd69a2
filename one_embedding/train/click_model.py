"""A table and a network, from examples to logits."""

from typing import Any, NamedTuple

import numpy as np

from .. import nn
from .._tensor import Tensor
from ..data.examples import Examples
from ..data.schema import Schema
from ..ops.choosing import where
from ..ops.creation import from_numpy, zeros
from ..ops.joining import cat
from ..ops.layers.bags import pool
from ..transport.world import WORLD
from .models import Network
from .models.features import MAX_HISTORY, Features, History, Shape
from .models.sizes import rows_at_once

# A first-order weight's gradient is so much larger than an embedding's that it would set a row-wise rate alone.
_ROW_WISE_DAMPING = 1 / 32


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


class Outputs(NamedTuple):
    logits: Tensor
    ids_known: Tensor | None  # which of the ids have rows; None if all do
    bag_keys_known: Tensor | None


def shape_of(network: Network, schema: Schema, dim: int, dropout: float) -> Shape:
    histories = len(schema.histories) if getattr(network, "uses_histories", False) else 0
    return Shape(len(schema.dense), len(schema.sparse) + len(schema.bags), dim, len(schema.labels), histories, dropout)


def column_dims(network: Network, dim: int) -> list[int]:
    """A row holds the embedding, then the first-order weight, as far as the network uses them."""
    return [dim] * getattr(network, "uses_embeddings", True) + [1] * getattr(network, "uses_weights", False)


class ClickModel(nn.Module):
    """A value that has no row reads, and trains, its column's shared row.

    That row would learn the labels if they had a bearing on which values get rows. So a value is counted in every
    row that is read, also one that negative sampling drops, but only in the column that owns it. A history holds what
    was clicked, and any other column that shares rows may too.

    A history's entry with no row reads as zeros instead. Histories fill with new items as time passes, so a shared row
    would come to outweigh the rest.
    """

    def __init__(self, table: nn.Module, network: Network, schema: Schema, dim: int, dropout: float) -> None:
        super().__init__()
        self._schema, self._has_weights = schema, getattr(network, "uses_weights", False)
        self._histories = schema.histories if getattr(network, "uses_histories", False) else {}
        self._dim = table.embedding_dim - self._has_weights
        self.embedding, shape = table, shape_of(network, schema, dim, dropout)
        self.network, self.rows_at_once = network(shape), rows_at_once(network, shape)
        self.register_buffer("prior", zeros(len(schema.labels)))  # the logits of the click rates
        self.register_buffer("_shared_keys", from_numpy(schema.shared_keys(schema.sparse)), persistent=False)
        self._bag_shared_keys = schema.shared_keys(schema.bags)
        self.counting: bool | None = False  # whether lookups count towards admission. None: other ranks' do
        self.is_row_wise = False  # whether the optimizer keeps one rate for a whole row

    def _send(self, array: np.ndarray) -> Tensor:
        return from_numpy(array).to(self.prior.device)

    def inputs(self, batch: Examples) -> Inputs:
        send, bags, offsets, histories = self._send, batch.bags, batch.bags.offsets, []
        for column in map(self._schema.bags.index, self._histories):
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
        return Inputs(dense, ids, keys, send(shared), keeps_rare, send(offsets), send(bags.scales), histories)

    def prefetch(self, inputs: Inputs) -> None:
        for keys in (inputs.ids, inputs.bag_keys):
            if keys.numel() or WORLD.size > 1:
                self.embedding.prefetch(keys)

    def count(self, examples: Examples) -> None:
        """Count values towards their admission, apart from any lookup."""
        schema = self._schema
        owned_ids = [name not in schema.features for name in schema.sparse]
        owned_bags = np.array([name not in schema.features for name in schema.bags], np.bool_)
        keys = [examples.ids[:, owned_ids].reshape(-1), examples.bags.keys[owned_bags[examples.bags.columns]]]
        self.embedding._admit(self._send(np.concatenate(keys)), True)

    def count_rows(self, keys: np.ndarray) -> int:
        """Return how many of these keys have rows."""
        return int(self.embedding._has_rows(self._send(np.ascontiguousarray(keys))).sum().item())

    def give_rows(self, examples: Examples) -> None:
        """Have the next step make the missing rows of admitted values, without training them."""
        keys = self._send(np.concatenate([examples.ids.reshape(-1), examples.bags.keys]))
        admitted, missing = self.embedding._admit(keys, False), ~self.embedding._has_rows(keys)
        keys = keys[missing if admitted is None else admitted & missing]
        if keys.numel() or WORLD.size > 1:
            (self.embedding(keys).sum() * 0).backward()

    def _rows(self, keys: Tensor, shared_keys: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the keys' rows, and which keys have their own."""
        if not keys.numel() and WORLD.size == 1:  # other ranks may have keys for this one
            return self.prior.new_zeros(*keys.shape, self.embedding.embedding_dim), None
        if self.training:
            known = self.embedding._admit(keys, self.counting)
            return self.embedding(keys if known is None else where(known, keys, shared_keys)), known
        return self.embedding._rows_or(keys, shared_keys)

    def _first_order(self, rows: Tensor) -> Tensor:
        weights = rows[..., -1]
        if self.is_row_wise and self._dim:
            return weights.detach() + (weights - weights.detach()) * _ROW_WISE_DAMPING
        return weights

    def forward(self, x: Inputs) -> Outputs:
        rows, ids_known = self._rows(x.ids, self._shared_keys)
        histories, bag_keys_known = [], None
        if self._schema.bags:
            entries, bag_keys_known = self._rows(x.bag_keys, x.bag_shared_keys)
            if x.bag_keeps_rare is not None and bag_keys_known is not None:
                entries = entries * (bag_keys_known | x.bag_keeps_rare).unsqueeze(1)
            for item, (places, mask) in zip(self._histories.values(), x.histories, strict=True):
                past = entries[places] if len(entries) else entries.new_zeros(*places.shape, entries.shape[1])
                candidate = rows[:, self._schema.sparse.index(item)]
                histories.append(History(past[..., : self._dim], mask, candidate[:, : self._dim]))
            pooled = pool(entries, x.bag_offsets._array, x.bag_scales)
            rows = cat([rows, pooled.reshape(len(rows), len(self._schema.bags), -1)], 1)
        parts: Any = (rows[..., :-1], self._first_order(rows)) if self._has_weights else (rows, None)
        logits = self.network(Features(x.dense, parts[0], parts[1], tuple(histories)))
        logits = logits.unsqueeze(1) if logits.ndim == 1 else logits
        if logits.shape != (len(rows), len(self.prior)):
            raise ValueError(
                f"The model gives logits of shape {tuple(logits.shape)} for {len(rows)} rows and {len(self.prior)} "
                "label(s). For several labels, use --model mmoe."
            )
        return Outputs(logits + self.prior, ids_known, bag_keys_known)

    def dense_state(self) -> dict[str, Any]:
        """Return copies of all but the table, on the CPU."""
        tensors = {"prior": self.prior, **self.network.state_dict(prefix="network.")}
        return {name: value.to("cpu", copy=True) for name, value in tensors.items()}

    def load_dense_state(self, state: dict[str, Any]) -> None:
        if {name: value.shape for name, value in state.items()} != {n: v.shape for n, v in self.dense_state().items()}:
            raise ValueError("The run's dense weights are those of another model.")
        self.load_state_dict(state, strict=False)
