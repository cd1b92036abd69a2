"""A training job, from files to a run folder."""

import contextlib
import dataclasses
import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.generator import manual_seed
from ..serialization import save
from ..store.files import digest_of
from ..store.held import HeldSnapshot
from ..store.paths import RUN_TABLE
from ..store.progress import Progress
from ..store.staging import is_vacant, staged
from ..transport.agreement import check_same, on_one_rank, together
from . import report
from .data.batches import Log
from .data.chunks import DataError
from .data.examples import Examples
from .data.inference import infer_schema
from .data.schema import Roles
from .data.sources import data_files, open_source
from .metrics import summary
from .models import Network
from .run import CHECKPOINT, DENSE, SNAPSHOT, Run, is_run
from .scoring import measure, open_log
from .settings import CUSTOM, INHERITED, KEPT_UNLESS_GIVEN, Machine, Settings, changes, flag, make_table
from .trainer import Trainer


@dataclass(frozen=True)
class Job:
    data: Sequence[Path]
    out: Path
    settings: Settings = dataclasses.field(default_factory=Settings)
    roles: Roles = dataclasses.field(default_factory=Roles)
    machine: Machine = dataclasses.field(default_factory=Machine)
    eval_data: Sequence[Path] = ()
    overwrite: bool = False
    resume: bool = False
    init_from: Path | None = None
    checkpoint_every: int | None = None
    network: Network | None = None


def _working_folder(job: Job, inputs: Sequence[Path]) -> Path:
    """Return `out`, or a folder beside it while a finished run there waits to be replaced."""
    out = job.out
    if is_vacant(out):
        return out
    if not is_run(out):
        raise FileExistsError(f"{out} exists and is not a run. Choose another --out.")
    finished = Run.read(out).results is not None
    if not (job.overwrite or job.resume):
        mend = "Choose another --out" if finished else "Go on with --resume"
        raise FileExistsError(f"{out} already holds a run. {mend}, or replace it with --overwrite.")
    for path in inputs:
        if path.resolve().is_relative_to(out.resolve()):
            raise ValueError(f"{path} is an input, and would be lost with the run {out}. Choose another --out.")
    return out.resolve().with_name(f".{out.resolve().name}.next") if finished and job.overwrite else out


def _inherited(job: Job, earlier: Run) -> Settings:
    stated = {name: getattr(job.settings, name) or getattr(earlier.settings, name) for name in INHERITED}
    differences = changes(earlier.settings, dataclasses.replace(earlier.settings, **stated))
    given = {name: value for name, value in vars(job.roles).items() if value and value != getattr(Roles, name)}
    if differences := differences + changes(earlier.roles, dataclasses.replace(earlier.roles, **given)):
        raise ValueError(f"--init-from keeps the model and columns of {earlier.folder}: {'; '.join(differences)}.")
    kept = {name: getattr(job.settings, name) or getattr(earlier.settings, name) for name in KEPT_UNLESS_GIVEN}
    return dataclasses.replace(job.settings, **stated, **kept)


def _plan(job: Job, folder: Path, files: list[Path], progress: Progress) -> tuple[Run, Log, Examples, list[str]]:
    """Return the run to be made, its log, that log's first rows, and warnings."""
    settings, roles, origin = job.settings, job.roles, None
    warnings: list[str] = []
    if job.network is not None:
        settings = dataclasses.replace(settings, model=CUSTOM)
    if job.init_from is None:
        first = open_source(files[0], roles.form)
        sources = [
            first,
            *(
                open_source(path, dataclasses.replace(first.form, has_header=roles.form.has_header))
                for path in files[1:]
            ),
        ]
        schema, sample, warnings = infer_schema(sources, roles)
        log = Log(sources, schema, training=True)
    else:
        earlier = Run.read_finished(job.init_from)
        settings, roles, schema = (
            _inherited(dataclasses.replace(job, settings=settings), earlier),
            earlier.roles,
            earlier.schema,
        )
        origin, log = earlier.snapshot().description.snapshot_id, open_log(files, schema, training=True)
        sample = next(log.read(0, 4096))
    if settings.negative_rate < 1 and len(schema.labels) > 1:
        raise ValueError("--negative-rate needs a single label.")
    progress.note("\n".join([schema.describe(), *(f"Warning: {warning}" for warning in warnings)]))
    data = [[path.name, digest_of(path)] for path in files]
    return Run(folder, settings.for_rows(log.rows), roles, schema, data, origin), log, sample, warnings


def _check_same(saved: Run, run: Run) -> None:
    if len(saved.data) != len(run.data):
        differences = [f"it had {len(saved.data)} data file(s), not {len(run.data)}"]
    else:
        pairs = zip(saved.data, run.data, strict=True)
        differences = [f"the data in {name} has changed" for (_, old), (name, new) in pairs if old != new]
    differences += changes(saved.settings, run.settings) + changes(saved.roles, run.roles)
    differences += ["--init-from names another run"] * (saved.started_from != run.started_from)
    if differences:
        raise ValueError(f"Cannot resume {saved.folder}: {'; '.join(differences)}. Start afresh with --overwrite.")


def _options(job: Job) -> dict[str, Any]:
    """Return what all ranks must be given alike."""
    own = {name: getattr(job, name) for name in ("overwrite", "resume", "checkpoint_every")}
    machine = {**vars(job.machine), "device": job.machine.device.partition(":")[0]}
    return {flag(name): value for name, value in {**vars(job.settings), **vars(job.roles), **machine, **own}.items()}


@contextlib.contextmanager
def _claimed_for_all(run: Run, resume: bool) -> Iterator[None]:
    with contextlib.ExitStack() as claim:
        on_one_rank("claiming the run", lambda: claim.enter_context(_claimed(run, resume)))
        with together("finding the run"):
            if not is_run(run.folder):
                raise FileNotFoundError(f"Not every rank can see {run.folder}. Put --out on a shared file system.")
        yield


@contextlib.contextmanager
def _claimed(run: Run, resume: bool) -> Iterator[None]:
    """Hold the run's folder. A run that fails before its first checkpoint leaves nothing."""
    if is_vacant(run.folder):
        with staged(run.folder) as draft:
            draft.mkdir()
            dataclasses.replace(run, folder=draft).write()
    lock = os.open(run.folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"{run.folder} is being trained by another command.") from None
        if resume:
            _check_same(Run.read(run.folder), run)
        else:
            shutil.rmtree(run.folder / CHECKPOINT, ignore_errors=True)
            run.write()
        try:
            yield
        except BaseException:
            if not (run.folder / CHECKPOINT).exists() and Run.read(run.folder).results is None:
                shutil.rmtree(run.folder, ignore_errors=True)
            raise
    finally:
        os.close(lock)


def _start(trainer: Trainer, job: Job, sample: Examples) -> None:
    if trainer.has_checkpoint():
        trainer.resume()
    elif job.init_from is not None:
        earlier = Run.read_finished(job.init_from)
        trainer.take_weights(
            {**earlier.dense_state(), "table": {"OneEmbeddingSnapshot": HeldSnapshot(earlier.snapshot())}}
        )
    else:
        rate = (sample.labels.sum(0, np.float64) + 1) / (len(sample) + 2)
        trainer.model.prior.copy_(np.log(rate / (1 - rate)))


def _results(trainer: Trainer, run: Run) -> dict[str, Any]:
    standing = trainer.standing
    validation = {} if standing.best_scores is None else summary(standing.best_scores)
    return {
        **{f"valid_{name}": value for name, value in validation.items()},
        "train_rows": trainer.train_rows,
        "train_loss": standing.loss / max(standing.rows, 1),
        "steps": standing.step,
        "best_step": standing.best_step or standing.step,
        "epochs": round(standing.epochs_done, 2),
        "batch_size": run.settings.batch_size,
        "table_rows": trainer.model.embedding.num_rows(),
    }


def _one_class_warnings(trainer: Trainer, run: Run) -> Iterator[str]:
    for name, clicks in zip(run.schema.labels, trainer.standing.clicks or [0] * len(run.schema.labels), strict=True):
        if clicks in (0, trainer.train_rows):
            kind = "positive" if clicks else "negative"
            yield f"Every training row's {name} is {kind}: with one class only, the model has learnt nothing of use."


def _train(
    job: Job, run: Run, log: Log, sample: Examples, warnings: list[str], eval_log: Log | None, progress: Progress
) -> tuple[dict[str, Any], DataError | None]:
    values = log.rows * (sample.ids.size + len(sample.bags.keys)) // len(sample)
    store = job.machine.store_options(run.folder / RUN_TABLE, log.rows)
    with make_table(run.settings, run.network(job.network), store, values) as table:
        manual_seed(run.settings.seed)
        model = run.make_model(table, job.network).to(job.machine.device)
        trainer = Trainer(run, model, log, job.machine, job.checkpoint_every, progress)
        _start(trainer, job, sample)
        resumed = {"resumed_from_step": trainer.standing.step} if job.resume else {}
        trainer.train()
        results, scores, eval_error = _results(trainer, run), None, None
        for warning in _one_class_warnings(trainer, run):
            warnings.append(warning)
            progress.note(warning)
        with trainer.timed("saving"):
            table.save_snapshot(SNAPSHOT)
            dense = {"weights": model.dense_state(), "optimizer": trainer.optimizer.state_dict()}
            save(dense, run.folder / DENSE, global_dst_rank=0)
        if eval_log is not None:
            try:
                with trainer.timed("evaluating"):
                    figures, scores = measure(model, run.schema, eval_log, progress)
                results = {**figures, **results}
            except DataError as error:  # a bad row there is no reason to lose the model
                eval_error = error
        standing = trainer.standing
        results |= {"seconds": round(sum(standing.seconds.values()), 3), **({"warnings": warnings} if warnings else {})}
        finished = dataclasses.replace(run, results=results)
        parts = standing, scores or standing.best_scores, trainer.census.result(model), trainer.tiers
        on_one_rank("reporting", lambda: report.write(finished, *parts))
    on_one_rank("finishing", finished.write)
    return {**results, **resumed}, eval_error


def _publish(folder: Path, out: Path) -> None:
    shutil.rmtree(folder / CHECKPOINT, ignore_errors=True)
    if folder != out:
        with staged(out) as draft:
            shutil.copytree(folder, draft, copy_function=os.link)
        shutil.rmtree(folder)


def train(job: Job, progress: Progress) -> dict[str, Any]:
    check_same("their options", _options(job))
    with together("planning"):
        files, eval_error = data_files(job.data), None
        eval_files = data_files(job.eval_data) if job.eval_data else []
        if job.checkpoint_every is not None and job.checkpoint_every < 1:
            raise ValueError(f"--checkpoint-every must be at least 1, but got {job.checkpoint_every}.")
        folder = _working_folder(job, [*files, *eval_files, *filter(None, [job.init_from])])
        run, log, sample, warnings = _plan(job, folder, files, progress)
        eval_log = open_log(eval_files, run.schema) if eval_files else None
    inputs = {"the data's checksum": [digest for _, digest in run.data], "--init-from": run.started_from}
    check_same("their files", {**inputs, "the size of --eval": eval_log and eval_log.rows, "--out": folder.resolve()})
    with _claimed_for_all(run, job.resume):
        results = on_one_rank("reading the run", lambda: Run.read(folder).results)
        if results is None:
            results, eval_error = _train(job, run, log, sample, warnings, eval_log, progress)
        else:
            results = {**results, "resumed_from_step": results["steps"]}
        on_one_rank("publishing the run", lambda: _publish(folder, job.out))
    if eval_error is not None:
        raise DataError(f"{eval_error} The model was saved in {job.out}: mend the file and run `eval`.")
    return {**results, "run": str(job.out)}
