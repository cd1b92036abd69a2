"""A finished retrieval model, from a run or from a serving export."""

import importlib.util
import logging

import numpy as np

from ..._io.errors import DamagedFileError
from ..._options import whole
from ...transport.group import ALONE
from ..stored_model import StoredModel
from .model import RetrievalModel
from .retriever import Retriever
from .stored import Kept

APPROXIMATE_FROM = 200_000  # items
MAX_K = 10_000
_USUAL_QUERIES = 256
_log = logging.getLogger("one_embedding")


def check_k(k: int) -> None:
    if wanted := whole(1, MAX_K)(k):
        raise ValueError(f"k must be {wanted}, but got {k!r}.")


class Recommender(Retriever):
    def __init__(self, stored: StoredModel, exact: bool) -> None:
        self.run = run = stored.run
        run.check_recommends()
        if stored.rows.embedding_dim != run.settings.dim:
            raise DamagedFileError(f"{run.folder} is damaged: its rows are not as wide as its model needs.")
        self.kept = Kept.of(run, stored.attachments)
        model = RetrievalModel(run, self.kept.descriptions, ALONE)
        model.load_dense_state(stored.weights)
        super().__init__(model.eval(), stored.rows, self.kept.catalogue, run.settings.history_length)
        if exact or len(self.catalogue) < APPROXIMATE_FROM:
            return
        if importlib.util.find_spec("faiss") is None:
            _log.warning("Search is exact, which is slow for so many items. See `pip install 'one-embedding[ann]'`.")
            return
        from .approximate import ApproximateSearch

        self.search = ApproximateSearch(self.catalogue.vectors, self._usual_queries())

    def _usual_queries(self) -> np.ndarray:
        """Return those of a fair sample of the users."""
        histories = self.kept.histories
        users = histories.users[:_USUAL_QUERIES]
        batches = np.split(users, range(self.users_at_once, len(users), self.users_at_once))
        queries = np.concatenate([self.queries(batch, histories.of(batch))[1] for batch in batches])
        return queries if len(queries) else self.catalogue.vectors[:_USUAL_QUERIES]
