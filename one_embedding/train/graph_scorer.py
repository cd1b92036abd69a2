"""Scoring with a model's graph, on ONNX Runtime. This needs the `serve` extra."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._io.errors import DamagedFileError
from ..data.batches import BATCH_IDS, cut, rebatched
from ..data.examples import Examples
from ..nn import Module
from ..tracing.graph import GraphRefused, NotTraceable
from ..tracing.runtime import session_of
from ..transport.group import ALONE
from .model_graph import Encoded, ModelGraph, PaddedBag
from .model_trace import OUTPUTS, PREDICTIONS, trace_of
from .models import MODELS, Network
from .models.sizes import rows_at_once
from .ranking_model import shape_of
from .scorer import BATCH_ROWS, Scored, Scorer, check_finite
from .stored_model import StoredModel

_ROWS_AT_ONCE = 128  # so that a layer's outputs stay in the processor's cache


def graph_of(stored: StoredModel, network: Network | None) -> ModelGraph:
    """A module that is given is traced anew, since it decides the predictions without ONNX Runtime too."""
    run = stored.run
    trace = run.trace if network is None else None
    trace = trace or trace_of(run, stored.make_model(network, ALONE))
    if "refused" in trace:
        raise NotTraceable(f"The model of {run.folder} has no ONNX graph, since {trace['refused']}.")
    return ModelGraph(stored, trace)


def _batches_to_pad(stream: Iterable[Examples]) -> Iterator[Examples]:
    """One long list makes all the others as long."""
    for batch in rebatched(stream, BATCH_ROWS):
        yield from cut(batch, max(BATCH_IDS // max(batch.bags.lengths.max(0).sum(), 1), 1))


class GraphScorer(Scorer):
    """Every rank scores every row."""

    def __init__(self, graph: ModelGraph) -> None:
        self.run, self.graph, self.group = graph.stored.run, graph, ALONE
        schema, settings = self.run.schema, self.run.settings
        network: Any = MODELS.get(settings.model, Module)
        self._rows_at_once = min(_ROWS_AT_ONCE, rows_at_once(network, shape_of(network, schema, settings)))
        try:
            model = graph.for_scoring()
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise DamagedFileError(f"{self.run.folder} is damaged: its model's trace is malformed.") from error
        self._session = session_of(model)
        # A first call finds what the graph cannot run, and loads the kernels before any request needs them.
        bags = [PaddedBag(np.zeros((1, 1), np.int64), np.zeros((1, 1), np.float32))] * len(schema.bags)
        self._run(Encoded(np.zeros((1, len(schema.means)), np.float32), np.zeros((1, len(schema.ids)), np.int64), bags))

    def _run(self, x: Encoded) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        feed, unknown = self.graph.feed(x, holds_rows=False)
        try:
            outputs, predictions = self._session.run([OUTPUTS, PREDICTIONS], feed)
        except Exception as error:  # its errors have no narrower base
            raise GraphRefused(f"ONNX Runtime cannot run the graph of {self.run.folder}: {error}") from error
        return outputs, predictions, unknown

    def run_encoded(self, x: Encoded) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the outputs, the predictions, and `Scored.unknown`."""
        rows, step = len(x.keys), self._rows_at_once
        if rows > step:
            parts = [self.run_encoded(x.take(slice(start, start + step))) for start in range(0, rows, step)]
            outputs, predictions, counts = map(np.concatenate, zip(*parts, strict=True))
            return outputs, predictions, counts
        outputs, predictions, (counts, *of_bags) = self._run(x)
        check_finite(outputs)
        if of_bags:
            counts = np.column_stack([counts, *(np.broadcast_to(bag.sum(1), rows) for bag in of_bags)])
        return outputs, predictions, counts

    def score(self, stream: Iterable[Examples]) -> Iterator[Scored]:
        for batch in _batches_to_pad(stream):
            outputs, _, unknown = self.run_encoded(Encoded.of(batch))
            yield Scored(batch, outputs, unknown.astype(np.int32))

    def answers(self, stream: Iterable[Examples]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (self.run_encoded(Encoded.of(batch))[1:] for batch in _batches_to_pad(stream))
