"""The commands `train -` and `train FOLDER --follow`."""

import contextlib
import dataclasses
import threading
from typing import Any

from ..._io.progress import Progress
from ...data.streams.folder import FollowedFolder
from ...data.streams.stream import Converter, Position, Stream
from ...export.publishing import publishing
from .. import report
from ..column_changes import naming_the_way_out
from ..inheriting import start_from
from ..interrupts import Interrupts
from ..model_trace import trace_of
from ..plans import Job
from ..ranking_trainer import ranking_learner
from ..run import FinishedRun, Run
from ..run_folder import RunFolder
from ..scorer import Scorer
from ..scoring import Scoring, evaluate
from ..watching import Watcher
from .plan import StreamPlan, open_stream, plan
from .publishing import LivePublisher
from .reading import Reader
from .trainer import StreamTrainer

_FIRST_ROWS, _VALUES_TO_COUNT = 1 << 16, 1 << 22  # in place of the data's sizes. The table grows, and counters age
_MOST_BAD = 0.01


def train_on_stream(job: Job, progress: Progress) -> dict[str, Any]:
    stream, folder = open_stream(job), RunFolder(job.out, job.control.overwrite, job.control.resume, job.group)
    with folder.claimed(), contextlib.ExitStack() as stack:
        planned = plan(job, stream, folder.runs_to_resume(), progress)
        progress.note(planned.run.schema.describe())
        trainer = _make_trainer(job, planned, stream, folder, stack, progress)
        run, first_step = planned.run, trainer.state.step
        del planned  # it holds the earlier run's files open
        results = _train(job, run, stream, trainer)
    if job.eval_data:
        progress.note(f"The model is saved in {job.out}.")
        figures = evaluate(Scoring(job.out, job.eval_data, job.machine, job.group, network=job.network), progress)
        results |= {"eval_warnings" if name == "warnings" else name: value for name, value in figures.items()}
    return {**results, **({"resumed_from_step": first_step} if job.control.resume else {}), "run": str(job.out)}


def _make_trainer(
    job: Job, planned: StreamPlan, stream: Stream, folder: RunFolder, stack: contextlib.ExitStack, progress: Progress
) -> StreamTrainer:
    run, earlier = folder.begin_stream(planned.run, planned.is_resumed), planned.earlier
    publisher = None if job.control.publish is None else stack.enter_context(publishing(job.control.publish))
    learner, model = ranking_learner(job, run, _FIRST_ROWS, _VALUES_TO_COUNT, stack)
    if earlier is not None:
        start_from(earlier, run, learner)
    elif planned.sample is not None:
        model.prior.copy_(run.task.prior(planned.sample))
    run = dataclasses.replace(run, trace=run.trace or trace_of(run, model))

    def commit(finished: FinishedRun, records: list[report.Record], position: Position) -> Run:
        committed = folder.commit(finished, records)
        if isinstance(stream, FollowedFolder):
            folder.record_covered(stream.covered(position))
        return committed

    trainer = StreamTrainer(
        job, run, learner, Scorer(run, model, learner.rows, learner.totals, job.group), commit, progress
    )
    trainer.position = planned.position
    if earlier is not None and planned.is_resumed:
        trainer.resume(earlier.dense["stream"])
    trainer.warn([*planned.warnings, *learner.warnings])
    if publisher is not None:
        trainer.publisher = LivePublisher(publisher, run, learner, progress)
        if earlier is not None:
            trainer.publisher.go_on_from(earlier.snapshot.description)
    if earlier is not None:  # so that the run and its export are there, and agree, before any row has come
        trainer.commit()
    trainer.watcher = Watcher(dataclasses.replace(run, folder=job.out), trainer.state, job.control.tensorboard)
    stack.callback(trainer.watcher.close)
    return trainer


def _train(job: Job, run: Run, stream: Stream, trainer: StreamTrainer) -> dict[str, Any]:
    """A signal ends the stream. So does bad data, which is raised once the rows before it are safe."""
    control, stopping = job.control, threading.Event()
    share = _MOST_BAD if control.max_bad_share is None else control.max_bad_share
    most_bad = None if control.bad_rows is None else share
    converter = Converter(run.schema, run.read_targets, run.roles.ignore, most_bad)
    reader = Reader(stream.portions(converter, dict(trainer.position), stopping))
    try:
        with Interrupts() as interrupts:
            for portions in reader.gathered(run.settings.batch_size):
                trainer.take(portions)
                if interrupts.received is not None:
                    stopping.set()
            results = trainer.commit().results if trainer.state.step or trainer.has_committed else None
    finally:
        stopping.set()
        reader.drain()
    if reader.error is not None:
        if results is not None:
            reader.error.add_note(f"The rows before it are saved in {job.out}. Mend this, and go on with --resume.")
        with naming_the_way_out(run.schema):
            raise reader.error
    if results is None:
        raise ValueError(f"No row of {stream.name} was trained on.")
    return results
