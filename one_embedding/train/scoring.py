"""The commands `eval` and `predict`."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from .._io.progress import Progress
from ..data.dataset import Dataset
from ..data.drift import Drift
from ..data.output import PREDICTION_FORMATS, check_not_an_input, write_tables
from ..data.sources import STANDARD_STREAM, Data, find_inputs, open_sources, open_standard_input
from ..export.index import is_export
from ..export.version import Version
from ..tracing import has_runtime
from ..transport.group import Group
from .figures import summary, with_warnings
from .importance import MOST_ROWS, importance, sample_of
from .models import Network
from .options import Machine
from .retrieval import commands
from .run import FinishedRun, Run
from .scorer import Scorer
from .slices import ByFile, ByValue
from .stored_model import StoredModel, exported_run
from .tasks.task import ByLabel


@dataclass(frozen=True)
class Scoring:
    """What `eval` and `predict` are both given."""

    folder: Path
    data: Data
    machine: Machine
    group: Group
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # only the options that were given
    network: Network | None = None


def _data_results(drift: Drift, warnings: list[str], progress: Progress) -> dict[str, Any]:
    results = {"rows": drift.rows, "unknown_share": drift.unknown_share(), "columns": drift.shares()}
    return with_warnings(results, warnings, progress)


def measure(
    scorer: Scorer, run: Run, dataset: Dataset, progress: Progress, by: str | None = None
) -> tuple[dict[str, Any], ByLabel]:
    """Return the results to show, and each label's figures. The dataset must keep the column `by`."""
    if run.schema.weight and (unweighted := dataset.lacking(run.schema.weight)):
        progress.note(f"{unweighted[0]} has no column {run.schema.weight!r}, so each of its rows counts once.")
    progress.start("evaluating", dataset.rows)
    drift, slices = Drift(run.schema, run.profile), dict[str, ByFile | ByValue]()
    if len(dataset.sources) > 1:
        slices["files"] = ByFile(run.task, dataset.row_counts())
    if by is not None:
        slices["by"] = ByValue(run.task, by)
    by_label = scorer.figures(
        dataset.read(group=scorer.group),
        progress,
        [lambda batch: drift.add(batch.examples, batch.unknown), *slices.values()],
    )
    for note in run.task.explain_figures(by_label):
        progress.note(note)
    results = _data_results(drift, [*dataset.warnings(), *drift.warnings()], progress)
    return {**summary(by_label), **results, **{name: own.result() for name, own in slices.items()}}, by_label


def _open_model(task: Scoring) -> tuple[Run, FinishedRun | Version]:
    if not is_export(task.folder):
        finished = FinishedRun.open(task.folder)
        return finished.run, finished
    if task.machine.device != "cpu":
        raise ValueError(
            f"{task.folder} is an export, which is scored on the CPU. Leave out --device, or name its run."
        )
    version = Version.open(task.folder)
    return exported_run(version), version


def _scorer(task: Scoring, opened: FinishedRun | Version, dataset: Dataset, progress: Progress) -> Scorer:
    rows = {"the number of rows": dataset.rows}
    if isinstance(opened, Version):
        task.group.check_same("what they score", {"the export's version": opened.index.snapshot_id, **rows})
        stored = StoredModel.of_export(opened)
    else:
        task.group.check_same("what they score", {"the run's results": opened.run.results, **rows})
        stored = StoredModel.of_run(opened, task.machine, progress)
    if task.network is None and stored.run.can_go_without_its_module and task.machine.device == "cpu" and has_runtime():
        from .graph_scorer import GraphScorer, graph_of

        return GraphScorer(graph_of(stored, None))
    return Scorer.of(stored, task.network, task.group, task.machine.device)


def _evaluate_retrieval(task: Scoring, asking: commands.Asking, progress: Progress) -> dict[str, Any]:
    if task.machine.device != "cpu":
        raise ValueError("Items are searched on the CPU. Leave out --device.")
    asking = dataclasses.replace(asking, reading=task.reading)
    return task.group.on_one_rank("evaluating", lambda: commands.evaluate(task.folder, task.data, asking, progress))


def evaluate(
    task: Scoring, progress: Progress, by: str | None = None, with_importance: bool = False,
    asking: commands.Asking | None = None,
) -> dict[str, Any]:  # fmt: skip
    run, stored = _open_model(task)
    if run.is_retrieval:
        if by is not None or with_importance:
            raise ValueError("--by and --importance are for models that predict labels.")
        return _evaluate_retrieval(task, asking or commands.Asking(), progress)
    if asking not in (None, commands.Asking()):
        raise ValueError("--events, -k, --include-seen and --exact are for models that recommend.")
    schema = run.schema.with_reading(task.reading)
    sources = open_sources(find_inputs(task.data), schema.form)
    dataset = Dataset(sources, schema, run.read_targets, keep=[] if by is None else [by])
    scorer = _scorer(task, stored, dataset, progress)
    results = measure(scorer, run, dataset, progress, by)[0]
    if with_importance:
        results |= importance(scorer, sample_of(dataset.read(group=scorer.group), dataset.rows, MOST_ROWS), progress)
    return results


def _rows_to_predict(task: Scoring, run: Run, out: Path, keep: Sequence[str]) -> Dataset:
    schema = run.schema.with_reading(task.reading)
    if task.data == [STANDARD_STREAM]:
        if task.group.size > 1:
            raise ValueError("Only one process can read standard input. Name a file, or run without mpiexec.")
        return Dataset([open_standard_input(schema.form)], schema, read_targets=None, keep=keep)
    inputs = find_inputs(task.data)
    check_not_an_input(out, inputs)
    return Dataset(open_sources(inputs, schema.form), schema, read_targets=None, keep=keep)


def predict(task: Scoring, out: Path, keep: Sequence[str], progress: Progress) -> dict[str, Any]:
    """Write each row's prediction, in order, after the columns in `keep`."""
    run, stored = _open_model(task)
    run.check_predicts()
    drift = Drift(run.schema, run.profile)
    names = [f"prediction_{label}" for label in run.schema.labels] if len(run.schema.labels) > 1 else ["prediction"]
    if clashes := [name for name in keep if name in names]:
        raise ValueError(f"--keep cannot copy a column named {clashes[0]!r}: the output has its own.")
    dataset = _rows_to_predict(task, run, out, keep)
    scorer = _scorer(task, stored, dataset, progress)

    def tables() -> Iterator[Any]:
        for batch in scorer.score_while_reading(dataset.read(group=scorer.group), progress):
            drift.add(batch.examples, batch.unknown)
            predictions = dict(zip(names, scorer.predictions(batch.outputs).T, strict=True))
            yield pa.table({**{name: batch.examples.kept[name] for name in keep}, **predictions})

    progress.start("predicting", dataset.rows)
    warnings = []
    if task.group.rank == 0:
        warnings = write_tables(out, PREDICTION_FORMATS, tables())
    else:
        deque(tables(), maxlen=0)
    warnings = task.group.all_gather_object("predicting", warnings)[0]  # and no rank returns before the file is there
    return {**_data_results(drift, [*dataset.warnings(), *drift.warnings(), *warnings], progress), "out": str(out)}
