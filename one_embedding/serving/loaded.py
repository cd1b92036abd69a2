"""One version of a model, ready to answer."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core import generator
from ..data.chunks import RULES
from ..data.examples import Examples
from ..tracing import has_runtime, require_runtime
from ..tracing.graph import GraphRefused, NotTraceable
from ..train.models import Network
from ..train.scorer import Scorer
from ..train.stored_model import StoredModel
from ..transport.group import ALONE
from . import limits
from .requests import examples_of

if TYPE_CHECKING:
    from ..train.graph_scorer import GraphScorer
    from ..train.model_graph import Encoded, ModelGraph
    from .plan import Plan

_log = logging.getLogger("one_embedding")


class Answer(NamedTuple):
    predictions: np.ndarray  # (rows,), or with several labels (rows, labels)
    unknown: np.ndarray  # as `Scored.unknown`


@contextlib.contextmanager
def leaving_the_generator_alone() -> Iterator[None]:
    """Making a model draws first weights, which the saved ones replace."""
    state = generator.get_rng_state()
    try:
        yield
    finally:
        generator.set_rng_state(state)


class LoadedModel:
    """It runs its graph if it has one, and ONNX Runtime is installed. Otherwise it runs its module."""

    def __init__(self, stored: StoredModel, network: Network | None) -> None:
        self.schema, self.version, self._stored, self._network = stored.run.schema, stored.version, stored, network
        self.fields = (*self.schema.ids, *self.schema.bags)  # of `Answer.unknown`
        self._graph_scorer = self._load_graph() if has_runtime() else None
        self._plan: Plan | None = None
        self._scorer: Scorer
        if self._graph_scorer is None:
            with leaving_the_generator_alone():
                self._scorer = Scorer.of(stored, network, ALONE)
            return
        self._scorer = self._graph_scorer
        if self.schema.rules == RULES:
            from . import plan

            self._plan = plan.Plan(self.schema)

    @functools.cached_property
    def graph(self) -> "ModelGraph":
        require_runtime()
        from ..train.graph_scorer import graph_of

        is_stored = self._network is None and self._stored.run.trace is not None
        with contextlib.nullcontext() if is_stored else leaving_the_generator_alone():
            return graph_of(self._stored, self._network)

    def _load_graph(self) -> "GraphScorer | None":
        from ..train.graph_scorer import GraphScorer

        try:
            return GraphScorer(self.graph)
        except NotTraceable as refusal:
            _log.info("%s Its module is run instead.", refusal)
        except GraphRefused as refusal:
            if self._network is None:
                raise
            _log.warning("%s. The module is run instead.", refusal)
        return None

    def answer(self, data: Any, is_limited: bool = False) -> Answer:
        """Score what `Model.predict` takes. With `is_limited`, refuse what is past a server's limits."""
        if is_limited and isinstance(data, list):
            limits.check_rows("The request", len(data))
        encoded = None if self._plan is None else self._plan.encode(data)
        if encoded is not None and (not is_limited or _is_within_limits(encoded)):
            return self._answer_encoded(encoded)
        stream = examples_of(data, self.schema, is_limited)
        no_rows = np.empty((0, len(self.schema.labels)), np.float32), np.empty((0, len(self.fields)), np.int32)
        batches = self._scorer.answers(map(self._checked, stream) if is_limited else stream)
        return _answer(*map(np.concatenate, zip(no_rows, *batches, strict=True)))

    def answer_single_rows(self, requests: Sequence[Any]) -> tuple[list[int], Answer] | None:
        """Score together those requests that are plainly one row each, and say which. None leaves all to `answer`."""
        if self._plan is None:
            return None
        rows = {place: row for place, row in enumerate(map(self._plan.single_row, requests)) if row is not None}
        encoded = self._plan.encode_rows(list(rows.values())) if rows else None
        if encoded is None or not _is_within_limits(encoded):
            return None
        return list(rows), self._answer_encoded(encoded)

    def _answer_encoded(self, encoded: "Encoded") -> Answer:
        assert self._graph_scorer is not None
        return _answer(*self._graph_scorer.run_encoded(encoded)[1:])

    def _checked(self, examples: Examples) -> Examples:
        for name, lengths in zip(self.schema.bags, examples.bags.lengths.T, strict=True):
            limits.check_list_length(name, lengths.max())
        return examples


def _is_within_limits(x: "Encoded") -> bool:
    return len(x.keys) <= limits.MAX_ROWS and all(bag.keys.shape[1] <= limits.MAX_LIST_LENGTH for bag in x.bags)


def _answer(predictions: np.ndarray, unknown: np.ndarray) -> Answer:
    return Answer(predictions[:, 0] if predictions.shape[1] == 1 else predictions, unknown)
