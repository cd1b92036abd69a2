"""A model with its table and its optimizer, and one step of them."""

import copy
from typing import Any, NamedTuple

from .._tensor import Tensor
from ..core.generator import manual_seed
from ..data.batches import cut, own_share
from ..data.epochs import Batch
from ..data.examples import Examples
from ..embedding.lookups import LiveRows
from ..nn.parallel import DistributedDataParallel
from ..ops.creation import from_numpy
from ..transport.group import Group
from .admission import Admitter
from .optimizers import make_optimizer, set_rates
from .ranking_model import Inputs, RankingModel
from .run import Run


class Part(NamedTuple):
    """Rows that go through the model at once. A batch has one, unless that would take too much memory."""

    examples: Examples  # of all ranks
    own_rows: int  # this rank's. A rank with none repeats one, with no weight, so that it can take part
    inputs: Inputs
    targets: Tensor
    weights: Tensor | None


class Outcome(NamedTuple):
    """What a part gave, still on the device."""

    part: Part
    loss: Tensor
    outputs: Tensor


def diverged(what: str, rate: float) -> FloatingPointError:
    return FloatingPointError(
        f"Training stopped: {what} not finite. Run it again with --resume and an --lr below {rate}."
    )


class Learner:
    def __init__(self, run: Run, model: RankingModel, rows: LiveRows, group: Group) -> None:
        self.model, self.rows = model, rows
        self._settings, self._task, self._group = run.settings, run.task, group
        DistributedDataParallel(rows.module)
        DistributedDataParallel(model, broadcast_buffers=bool(list(model.network.buffers())))
        self.optimizer = make_optimizer(run.settings, list(model.parameters()), rows.module.shadow)
        self.admitter = Admitter(rows, run.schema, run.settings, group)

    def parts_of(self, batch: Batch) -> list[Part]:
        """Send this rank's share of a batch to the device."""
        parts, device = [], self.model.prior.device
        for examples in cut(batch.examples, self.model.rows_at_once):
            own = own_share(examples, self._group)
            to_run = own or examples[:1]
            weights = from_numpy(to_run.weights).to(device) if to_run.weights.size else None
            parts.append(
                Part(examples, len(own), self.model.inputs(to_run), from_numpy(to_run.labels).to(device), weights)
            )
        return parts

    def prefetch(self, part: Part) -> None:
        for keys in (part.inputs.ids, part.inputs.bag_keys):
            if keys.numel() or self._group.size > 1:  # other ranks may have keys for this one
                self.rows.module.prefetch(keys)

    def step(self, batch: Batch, parts: list[Part], number: int, share_done: float) -> list[Outcome]:
        """Take the run's step of this number, from 1 on. Its random numbers are seeded by that, so none is saved."""
        manual_seed(self._settings.seed * 1_000_003 + number + (self._group.rank << 48))
        set_rates(self.optimizer, self._settings, number, share_done)
        if not self.model.training:
            self.model.train()
        self.admitter.before_step(batch)
        outcomes = [self._add_gradients(part, len(batch.examples)) for part in parts]
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)
        return outcomes

    def _add_gradients(self, part: Part, batch_rows: int) -> Outcome:
        lookup = self.admitter.lookup(is_filler=not part.own_rows)
        outputs = self._task.as_trained(self.model(part.inputs, lookup).values)
        loss = self._task.loss(outputs, part.targets, part.weights)
        scale = part.own_rows / batch_rows * self._group.size  # the ranks' gradients are averaged
        (loss if scale == 1 else loss * scale).backward()
        return Outcome(part, loss.detach(), outputs.detach())

    def check_finite(self) -> None:
        if self.rows.has_diverged() or not all(x.isfinite().all() for x in self.model.parameters()):
            raise diverged("some weights are", self._settings.lr)

    def dense_state(self) -> dict[str, Any]:
        return {"weights": self.model.dense_state(), "optimizer": copy.deepcopy(self.optimizer.state_dict())}

    def load_dense_state(self, state: dict[str, Any]) -> None:
        self.model.load_dense_state(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])

    def state(self) -> dict[str, Any]:
        """Return a copy of all that training changes."""
        self.check_finite()
        return {**self.dense_state(), "table": self.rows.module.state_dict()}

    def load_state(self, state: dict[str, Any]) -> None:
        self.load_dense_state(state)
        self.rows.module.load_state_dict(state["table"], strict=False)
