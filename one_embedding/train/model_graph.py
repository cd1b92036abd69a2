"""A whole model as one ONNX graph: its trace, and before that the steps from keys and numbers to the trace's inputs."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ..data.examples import Examples
from ..tracing.graph import ELEMENT_TYPES, WEIGHT, Graph, Value
from ..tracing.operators import MAPPINGS
from ..tracing.runtime import Port, serialized
from . import model_trace as traced
from .models.features import MAX_HISTORY
from .ranking_model import rated_places
from .stored_model import StoredModel

NUMBERS, KEYS, ROWS, PREDICTION = "numbers", "keys", "rows", "prediction"
BAG_KEYS, BAG_WEIGHTS, BAG_ROWS = "bag{}_keys", "bag{}_weights", "bag{}_rows"
_FLOAT = ELEMENT_TYPES["float32"]
_LAST = 2**63 - 1


class PaddedBag(NamedTuple):
    """A bag column. Each row's entries stand at its end, after zeros. A single row stands for every row."""

    keys: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, lengths: np.ndarray, keys: np.ndarray, weights: np.ndarray) -> "PaddedBag":
        is_entry = np.arange(max(lengths.max(initial=0), 1), 0, -1) <= lengths[:, None]
        bag = cls(np.zeros(is_entry.shape, np.int64), np.zeros(is_entry.shape, np.float32))
        bag.keys[is_entry], bag.weights[is_entry] = keys, weights
        return bag


class Encoded(NamedTuple):
    """Rows as a graph takes them."""

    numbers: np.ndarray  # NaN for the missing
    keys: np.ndarray
    bags: list[PaddedBag]

    @classmethod
    def of(cls, examples: Examples) -> "Encoded":
        bags, columns = examples.bags, examples.bags.columns
        padded = [
            PaddedBag.of(lengths, bags.keys[columns == number], bags.scales[columns == number])
            for number, lengths in enumerate(bags.lengths.T)
        ]
        return cls(np.where(examples.missing, np.nan, examples.dense), examples.ids, padded)

    def take(self, rows: slice) -> "Encoded":
        bags = [bag if len(bag.keys) == 1 else PaddedBag(bag.keys[rows], bag.weights[rows]) for bag in self.bags]
        return Encoded(self.numbers[rows], self.keys[rows], bags)


class Table(NamedTuple):
    """All rows, as `StoredModel.read` gives them."""

    keys: np.ndarray
    rows: np.ndarray


class ModelGraph:
    def __init__(self, stored: StoredModel, trace: dict[str, Any]) -> None:
        self.stored, self._trace, self._schema = stored, trace, stored.run.schema
        self.default_rows, self._dim = stored.default_rows(), stored.rows.embedding_dim

    def ports(self, raw_numbers: bool, holds_rows: bool) -> dict[str, Port]:
        schema, ports, width = self._schema, {}, self.default_rows.shape[1]
        if schema.dense:
            ports[NUMBERS] = Port("float64" if raw_numbers else "float32", ["batch", len(schema.means)])
        ports[KEYS] = Port("int64", ["batch", len(schema.ids)])
        if not holds_rows:
            ports[ROWS] = Port("float32", ["batch", len(schema.ids), width])
        for number in range(len(schema.bags)):
            shape = [f"bag{number}_batch", f"bag{number}_length"]
            ports[BAG_KEYS.format(number)] = Port("int64", shape)
            ports[BAG_WEIGHTS.format(number)] = Port("float32", shape)
            if not holds_rows:
                ports[BAG_ROWS.format(number)] = Port("float32", [*shape, width])
        return ports

    def feed(self, x: Encoded, holds_rows: bool) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        """Return the graph's inputs. Unless it holds the rows, also say which ids, and which entries, are unknown."""
        feed, unknown, ids = {KEYS: x.keys}, [], x.keys.shape[1]
        if x.numbers.shape[1]:
            feed[NUMBERS] = x.numbers
        if not holds_rows:
            feed[ROWS], known = self.stored.read(x.keys)
            unknown.append(~known)
            rows, fields = unknown[0].nonzero()
            feed[ROWS][rows, fields] = self.default_rows[fields]
        for number, bag in enumerate(x.bags):
            feed[BAG_KEYS.format(number)], feed[BAG_WEIGHTS.format(number)] = bag
            if not holds_rows:
                entries, known = self.stored.read(bag.keys)
                entries[~known] = self.default_rows[ids + number]
                feed[BAG_ROWS.format(number)] = entries
                unknown.append(~known & (bag.keys != 0))
        return feed, unknown

    def for_scoring(self) -> bytes:
        """This one takes scaled numbers and the keys' rows, and gives the network's outputs too."""
        port = Port("float32", ["batch", len(self._schema.labels)])
        outputs = {traced.OUTPUTS: port, traced.PREDICTIONS: port}
        return serialized(self._whole(False, None), self.ports(raw_numbers=False, holds_rows=False), outputs)

    def for_export(self, table: Table | None) -> bytes:
        g, labels = self._whole(True, table), len(self._schema.labels)
        g("Reshape", traced.PREDICTIONS, [-1] if labels == 1 else [-1, labels], output=PREDICTION)
        output = Port("float32", ["batch"] if labels == 1 else ["batch", labels])
        return serialized(g, self.ports(raw_numbers=True, holds_rows=table is not None), {PREDICTION: output})

    def _whole(self, raw_numbers: bool, table: Table | None) -> Graph:
        g, schema = Graph("inputs/"), self._schema
        g.constants |= {WEIGHT + name: weight.numpy() for name, weight in self.stored.weights.items()}
        batch = g("Shape", KEYS, end=1)
        numbers = NUMBERS if schema.dense else g("Expand", 0.0, g("Concat", batch, [0], axis=0))
        if raw_numbers and schema.dense:
            numbers = self._scaled(g)
        missing = g("IsNaN", numbers)
        g("Where", missing, 0.0, numbers, output=traced.DENSE)
        if table is not None:
            self._look_up(g, table)
        fields = [self._weights_of(g, ROWS)] if schema.ids else []
        if rated := rated_places(schema, self.stored.run.settings):
            g("Gather", g("Slice", ROWS, [self._dim], [_LAST], [2]), rated, axis=1, output=traced.TOTALS)
        fields += [self._pooled(g, number, batch) for number in range(len(schema.bags))]
        if schema.bin_edges:
            fields.append(self._binned(g, numbers, missing))
        g("Concat", *(fields or [self._weights_of(g, ROWS)]), axis=1, output=traced.ROWS)
        trace = Graph.from_description(self._trace)
        return dataclasses.replace(g, nodes=g.nodes + trace.nodes, constants=g.constants | trace.constants)

    def _scaled(self, g: Graph) -> str:
        schema, numbers = self._schema, NUMBERS
        if schema.dense_transform == "log":
            sizes = Value(g("Abs", NUMBERS), "float64", ())
            numbers = g("Mul", g("Sign", NUMBERS), MAPPINGS["log1p"](g, sizes, sizes))
        scaled = g("Div", g("Sub", numbers, np.array(schema.means, float)), np.array(schema.deviations, float))
        return g("Cast", scaled, to=_FLOAT)

    def _look_up(self, g: Graph, table: Table) -> None:
        """The bags' keys go through one node with the ids, since such a node holds all of the table's keys."""
        bags, ids = range(len(self._schema.bags)), len(self._schema.ids)
        inputs = [KEYS, *map(BAG_KEYS.format, bags)]
        flat = [g("Reshape", keys, [-1]) for keys in inputs]
        # Some key is needed in the node, and none reads as its column's default if it is given the place -1.
        keys, places = table.keys.tolist() or [0], list(range(len(table.keys))) or [-1]
        found = g(
            "ai.onnx.ml.LabelEncoder", g("Concat", *flat, axis=0), keys_int64s=keys, values_int64s=places,
            default_int64=-1,
        )  # fmt: skip
        rows, start = g.name_of(np.concatenate([table.rows, self.default_rows])), g.name_of([0])
        defaults: list[Any] = [np.arange(ids), *(ids + number for number in bags)]
        outputs = [ROWS, *map(BAG_ROWS.format, bags)]
        for name, own, default, output in zip(inputs, flat, defaults, outputs, strict=True):
            end = g("Add", start, g("Shape", own))
            place = g("Reshape", g("Slice", found, start, end), g("Shape", name), allowzero=1)
            g("Gather", rows, g("Where", g("Less", place, 0), default + len(table.keys), place), output=output)
            start = end

    def _weights_of(self, g: Graph, rows: str) -> str:
        return rows if self.default_rows.shape[1] == self._dim else g("Slice", rows, [0], [self._dim], [2])

    def _pooled(self, g: Graph, number: int, batch: str) -> str:
        """Return a bag's field. If it is a history, also give the trace its latest entries."""

        def for_each_row(value: str, ndim: int, output: str | None = None) -> str:
            return g("Expand", value, g("Concat", batch, [1] * (ndim - 1), axis=0), output=output)

        entries, name = self._weights_of(g, BAG_ROWS.format(number)), self._schema.bags[number]
        if name in self._schema.histories:
            history, latest = list(self._schema.histories).index(name), ([-MAX_HISTORY], [_LAST], [1])
            for_each_row(g("Slice", entries, *latest), 3, traced.PAST.format(history))
            is_entry = g("Not", g("Equal", g("Slice", BAG_KEYS.format(number), *latest), 0))
            for_each_row(g("Cast", is_entry, to=_FLOAT), 2, traced.MASK.format(history))
        return for_each_row(g("MatMul", g("Unsqueeze", BAG_WEIGHTS.format(number), [1]), entries), 3)

    def _binned(self, g: Graph, numbers: str, missing: str) -> str:
        schema = self._schema
        columns = {name: place.start for name, place in schema.dense_places.items() if name in schema.bin_edges}
        counts = np.array([len(schema.bin_edges[name]) for name in columns])
        edges = np.full((len(columns), max(counts.max(), 1)), np.inf, np.float32)
        edges[np.arange(edges.shape[1]) < counts[:, None]] = np.concatenate([schema.bin_edges[n] for n in columns])
        values, missing = (g("Gather", one, list(columns.values()), axis=1) for one in (numbers, missing))
        below = g("ReduceSum", g("Cast", g("Less", edges, g("Unsqueeze", values, [2])), to=_FLOAT), [2], keepdims=0)
        firsts = (counts + 2).cumsum() - counts - 2  # each column's rows begin with that of a missing number
        places = g("Where", missing, firsts, g("Add", g("Cast", below, to=ELEMENT_TYPES["int64"]), firsts + 1))
        return g("Gather", WEIGHT + "bins.rows", places)
