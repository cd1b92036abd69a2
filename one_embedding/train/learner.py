"""A model with its table and its optimizer, and one step of them."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from .._tensor import Tensor
from ..core import dtypes
from ..core.generator import manual_seed
from ..core.precision import autocast, why_not_narrow
from ..data.batches import cut, own_share
from ..data.epochs import Batch
from ..data.examples import Examples
from ..embedding.lookups import LiveRows
from ..nn.parallel import DistributedDataParallel
from ..ops.clipping import clip_grad_norm_
from ..ops.creation import from_numpy
from ..transport.group import Group
from .admission import Admitter
from .averaging import Average
from .optimizers import make_optimizer, set_rates
from .options import CUSTOM
from .parcels import Parcel
from .ranking_model import RankingModel, rated_places
from .rates import RunningTotals
from .replaying import ReplayedPass
from .run import Run
from .task_model import TaskModel

MAX_PENALISED_WEIGHTS = 50_000_000


class Part(NamedTuple):
    """Rows that go through the model at once. A batch has one, unless that would take too much memory."""

    examples: Examples  # of all ranks
    own_rows: int  # this rank's. A rank with none repeats one, with no weight, so that it can take part
    inputs: Any  # of the model
    targets: Tensor
    weights: Tensor | None
    parcel: Parcel | None = None  # that holds those three, if the pass over them may be replayed


class Outcome(NamedTuple):
    """What a part gave, still on the device."""

    part: Part
    loss: Tensor
    outputs: Tensor


def diverged(what: str, rate: float) -> FloatingPointError:
    return FloatingPointError(
        f"Training stopped: {what} not finite. Run it again with --resume and an --lr below {rate}."
    )


def _can_replay(run: Run, model: TaskModel, tables: list[LiveRows]) -> bool:
    """Bags differ in size from batch to batch, and a user's code may do in Python what a replay would leave out."""
    is_ours = isinstance(model, RankingModel) and run.settings.model != CUSTOM and run.own_loss is None
    return is_ours and model.device.type == "cuda" and not run.schema.bags and all(table.places() for table in tables)


class Learner:
    def __init__(self, run: Run, model: TaskModel, rows: LiveRows, totals: LiveRows | None, group: Group) -> None:
        self.model, self.rows = model, rows
        self._settings, self._task, self._group = run.settings, run.training_task, group
        DistributedDataParallel(rows.module)
        DistributedDataParallel(model, broadcast_buffers=False)
        rated = rated_places(run.schema, run.settings)
        self.totals = None if totals is None else RunningTotals(totals, rows, rated, group, run.settings.epochs > 1)
        self.optimizer = make_optimizer(run.settings, list(model.parameters()), rows.module.shadow)
        self.admitter = Admitter(rows, run.schema, run.settings, group)
        self._epoch, self._first_rows = 0, dict[str, Any]()  # for `restart_rows`
        self.average = Average(model) if run.settings.average else None
        wants_narrow = run.settings.precision == "bfloat16"
        obstacle = why_not_narrow(model.device.type, dtypes.bfloat16) if wants_narrow else None
        self._is_narrow, self.warnings = wants_narrow and obstacle is None, [obstacle] if obstacle else []
        self._passes: dict[str, ReplayedPass] = {}
        if _can_replay(run, model, tables := [rows] if totals is None else [rows, totals]):
            self._passes["model"] = ReplayedPass(tables, list(model.parameters()), list(model.buffers()))
            self._passes["totals"] = ReplayedPass(tables, [], [])

    def parts_of(self, batch: Batch) -> list[Part]:
        """Send this rank's share of a batch to the device."""
        parts, device = [], self.model.device
        pieces = cut(batch.examples, self.model.rows_at_once, self.model.ids_at_once)
        if self._passes and len(pieces) == 1:  # a second replay would overwrite the gradients of the first
            return [self._in_one_parcel(batch.examples)]
        for examples in pieces:
            own = own_share(examples, self._group)
            to_run = own or examples[:1]
            weights = from_numpy(to_run.weights).to(device) if to_run.weights.size else None
            parts.append(
                Part(examples, len(own), self.model.inputs(to_run), from_numpy(to_run.labels).to(device), weights)
            )
        return parts

    def _in_one_parcel(self, examples: Examples) -> Part:
        inputs = cast(RankingModel, self.model).inputs(examples, on_host=True)
        weights = from_numpy(examples.weights) if examples.weights.size else None
        parcel = Parcel((inputs, from_numpy(examples.labels), weights), self.model.device)
        inputs, targets, weights = parcel.opened(parcel.memory)
        return Part(examples, len(examples), inputs, targets, weights, parcel)

    def prefetch(self, part: Part) -> None:
        for keys in self.model.keys_to_prefetch(part.inputs):
            if keys.numel() or self._group.size > 1:  # other ranks may have keys for this one
                self.rows.module.prefetch(keys)

    def step(self, batch: Batch, parts: list[Part], number: int, rate_share: float) -> list[Outcome]:
        """Take the run's step of this number, from 1 on. Its random numbers are seeded by that, so none is saved."""
        manual_seed(self._settings.seed * 1_000_003 + number + (self._group.rank << 48))
        set_rates(self.optimizer, self._settings, number, rate_share)
        if not self.model.training:
            self.model.train()
        if self._settings.restart_rows and self._settings.epochs > 1:
            self._restart_rows(batch.cursor.epoch)
        self.admitter.before_step(batch)
        if self.totals is not None:
            self.totals.before_step(batch)
        outcomes = [self._add_gradients(part, len(batch.examples)) for part in parts]
        if self._settings.table_l2:
            self._add_table_penalty()
        if self._settings.clip_norm:
            clip_grad_norm_([*self.model.parameters(), self.rows.module.shadow], self._settings.clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)
        if self.totals is not None:
            self.totals.after_step(batch, self._run_for_totals)
        if self._group.size > 1:  # each rank has measured its own rows, and all must score alike
            for buffer in self.model.network.buffers():
                buffer._array[...] = self._group.broadcast("sharing buffers", buffer._array, 0)
        if self.average is not None:
            self.average.add(number)
        return outcomes

    def _restart_rows(self, epoch: int) -> None:
        """Rare values' rows remember their labels, which is what makes a second epoch overfit (Fan et al., 2024)."""
        if not self._first_rows:
            self._first_rows = self.rows.module.state_dict()
        if epoch > self._epoch:
            self.rows.module.load_state_dict(self._first_rows, strict=False)
            self._epoch = epoch

    def _add_table_penalty(self) -> None:
        table, strength = self.rows.module, self._settings.table_l2
        if table.num_rows() * table.embedding_dim > MAX_PENALISED_WEIGHTS:
            raise ValueError(
                f"--table-l2 reads the whole table in each step, so it is for at most {MAX_PENALISED_WEIGHTS:,} "
                f"weights, and there are {table.num_rows():,} rows of {table.embedding_dim}. Use --weight-decay."
            )
        rows = table(self.rows.own_keys())
        rows.backward(rows.detach() * (strength * self._group.size))  # the ranks' gradients are averaged
        for own in self.model.own_rows():
            (own.square().sum() * (strength / 2)).backward()

    def _add_gradients(self, part: Part, batch_rows: int) -> Outcome:
        lookup = self.admitter.lookup(is_filler=not part.own_rows)
        scale = part.own_rows / batch_rows * self._group.size  # the ranks' gradients are averaged

        def one_pass(inputs: Any, targets: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
            with autocast(self.model.device.type, dtypes.bfloat16, self._is_narrow):
                outputs = self._task.as_trained(self.model(inputs, lookup, self.totals).values)
            loss = self._task.loss(outputs, targets, weights)
            (loss if scale == 1 else loss * scale).backward()
            return loss.detach(), outputs.detach()

        if part.parcel is None:
            return Outcome(part, *one_pass(part.inputs, part.targets, part.weights))
        return Outcome(part, *self._passes["model"].run(one_pass, part.parcel))

    def _run_for_totals(self, function: Callable[..., None], *tensors: Tensor) -> None:
        if self._passes:
            self._passes["totals"].run(function, Parcel(tensors, self.model.device))
        else:
            function(*(tensor.to(self.model.device) for tensor in tensors))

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
        state = {**self.dense_state(), "table": self.rows.module.state_dict()}
        if self.totals is not None:
            state["totals"] = self.totals.state()
        if self.average is not None:
            state["average"] = self.average.state()
        if self._settings.restart_rows:
            state["restart"] = self._epoch, self._first_rows
        return state

    def load_state(self, state: dict[str, Any]) -> None:
        for one in self._passes.values():
            one.replays.forget()  # or the old table would stay in memory
        self.load_dense_state(state)
        self.rows.module.load_state_dict(state["table"], strict=False)
        if self.totals is not None:
            self.totals.load_state(state["totals"])
        if self.average is not None:
            self.average.load_state(state["average"])
        if self._settings.restart_rows:
            self._epoch, self._first_rows = state["restart"]

    @contextlib.contextmanager
    def as_finished(self) -> Iterator[None]:
        """For a block, score as the model would if training ended here."""
        with contextlib.ExitStack() as changes:
            if self.totals is not None:
                changes.enter_context(self.totals.as_finished())
            if self.average is not None:
                changes.enter_context(self.average.adopted())
            yield
