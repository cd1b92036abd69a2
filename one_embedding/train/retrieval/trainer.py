"""Training a model that recommends."""

import contextlib
import math
from collections.abc import Iterable, Iterator

import numpy as np

from ..._io.progress import Progress
from ...core.generator import manual_seed
from ...data.batches import rebatched
from ...data.epochs import ExampleRows
from ...data.events.histories import Block, Histories
from ...data.events.sequences import Sequences
from ...data.examples import Examples
from ...data.ragged import places_in
from ...embedding.lookups import LiveRows
from ...export.runs import RUN_TABLE
from ..interrupts import Interrupts
from ..learner import Learner
from ..plans import Job
from ..run import Run
from ..table import make_table
from ..tasks.task import ByLabel
from ..trainer import Ending, Trainer
from .catalogue import Catalogue
from .metrics import TopKMetrics
from .model import RetrievalModel
from .negatives import Negatives
from .plan import RetrievalPlan, training_rows
from .retriever import Retriever
from .stored import KEPT_ITEMS, Kept

_K = 10


class RetrievalTrainer(Trainer):
    def __init__(
        self, job: Job, plan: RetrievalPlan, run: Run, stack: contextlib.ExitStack, progress: Progress
    ) -> None:
        """Its table stays open as long as the stack."""
        table = make_table(run.settings, None, job.machine, run.folder / RUN_TABLE, len(plan.items.ids.keys), 0)
        stack.enter_context(table).to(job.machine.device)
        manual_seed(run.settings.seed)
        self._plan, self._model = plan, RetrievalModel(run, plan.descriptions, job.group).to(job.machine.device)
        super().__init__(job, plan, run, Learner(run, self._model, LiveRows(table), None, job.group), progress)
        self._training_counts = self._event_counts(with_held=False)
        if run.settings.refit:  # one event of each user would be too few to steer by, so all come again
            self._refit_rows = training_rows(plan.histories, run, with_held=True)

    def begin(self) -> list[str]:
        return []

    @property
    def _keeps_held_events(self) -> bool:
        """Those of --valid-data become the run's own only if it learns from them."""
        return self._run.settings.refit or not self._plan.files.valid

    @property
    def train_rows(self) -> int:
        has_refitted = self.state.refit_from is not None
        return int(self._training_counts.sum() + (self._plan.histories.held.sum() if has_refitted else 0))

    def _counts(self, batches: Iterable[np.ndarray]) -> np.ndarray:
        keys = self._plan.items.ids.keys
        counts = np.zeros(len(keys), np.int64)
        for items in batches:
            counts += np.bincount(places_in(keys, items), minlength=len(keys))
        return counts

    def _event_counts(self, with_held: bool) -> np.ndarray:
        def new_items(block: Block) -> np.ndarray:
            return (
                block.items.last(block.items.lengths - block.known).without_last(0 if with_held else block.held).values
            )

        return self._counts(map(new_items, self._plan.histories.blocks()))

    def _pass_over(self, rows: ExampleRows, epochs: int, title: str, interrupts: Interrupts) -> None:
        """Only items that have events in these rows are drawn, so that no row is made or kept alive for another."""
        has_events = (self._training_counts if rows is self._training else self._event_counts(with_held=True)) > 0
        as_targets = self._counts(one.items.last(one.targets).values for one in map(Sequences.of, rows.read()))
        keys = self._plan.items.ids.keys[has_events]
        self._model.negatives = Negatives(keys, as_targets[has_events], self._run.settings.negatives)
        super()._pass_over(rows, epochs, title, interrupts)

    def _is_diverging(self) -> bool:
        return False  # scores are cosines, so the loss is bounded for as long as the weights are finite

    def _catalogue(self, counts: np.ndarray) -> Catalogue:
        return Catalogue.of_model(self._model, self.learner.rows, self._plan.items, counts)

    def _validation_figures(self, rows: Iterator[Examples]) -> ByLabel:
        self.learner.check_finite()
        catalogue, length = self._catalogue(self._training_counts), self._run.settings.history_length
        retriever = Retriever(self._model, self.learner.rows, catalogue, length)
        metrics = TopKMetrics(retriever, _K)
        for users, items, held in map(Sequences.of, rebatched(rows, retriever.users_at_once, math.inf)):
            metrics.add(users, items.without_last(held), items.last(held))
        return {self._run.schema.bags[0]: self._group.all_gather_object("validating", metrics.result())[0]}

    def _kept_block(self, block: Block) -> Block:
        items = block.items if self._keeps_held_events else block.items.without_last(block.held)
        users = np.flatnonzero(items.lengths)
        return Block(block.users[users], items.take(users).last(KEPT_ITEMS), block.known[users], block.held[users])

    def end(self) -> Ending:
        plan, descriptions = self._plan, dict(self._plan.descriptions)
        with self.state.timed("saving"):
            catalogue = self._catalogue(self._event_counts(self._keeps_held_events))
            if not len(catalogue):
                raise ValueError("No item has a row left to be recommended by. Raise --max-rows or --max-age.")
            if "items" in descriptions:
                descriptions["items"] = descriptions["items"].only(catalogue.keys)
            histories = Histories.of_blocks(map(self._kept_block, plan.histories.blocks()))
            attachments = Kept(catalogue, histories, descriptions).attachments()
        keys = plan.items.ids.keys
        counts = {"values": len(keys), "rows": self.learner.admitter.count_rows(keys)}
        return Ending(self._run, [], {self._run.schema.bags[0]: counts}, attachments)
