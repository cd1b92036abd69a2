"""The commands `eval` and `predict`."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from .._io.progress import Progress
from ..data.dataset import Dataset
from ..data.output import PREDICTION_FORMATS, write_tables
from ..data.sources import data_files
from ..transport.group import Group
from .figures import summary
from .models import Network
from .options import Machine
from .run import FinishedRun, Run
from .scorer import Scorer, UnknownShare


def measure(scorer: Scorer, dataset: Dataset, progress: Progress) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the results to show, and each label's figures."""
    weight = scorer.run.schema.weight
    if weight and (unweighted := dataset.lacking(weight)):
        progress.note(f"{unweighted[0]} has no column {weight!r}, so each of its rows counts once.")
    progress.start("evaluating", dataset.rows)
    by_label, unknown_share = scorer.figures(dataset.read(), progress)
    for label, figures in by_label.items():
        for note in scorer.run.task.explain_figures(label, figures):
            progress.note(note)
    return {**summary(by_label), "rows": dataset.rows, "unknown_share": unknown_share}, by_label


def _check_same_work(run: Run, dataset: Dataset, group: Group) -> None:
    group.check_same("what they score", {"the run's results": run.results, "the number of rows": dataset.rows})


def evaluate(
    folder: Path, paths: Sequence[Path], machine: Machine, group: Group, progress: Progress,
    network: Network | None = None,
) -> dict[str, Any]:  # fmt: skip
    finished = FinishedRun.open(folder)
    dataset = Dataset.open(data_files(paths), finished.run.schema, finished.run.task.read_targets)
    _check_same_work(finished.run, dataset, group)
    return measure(Scorer.of_run(finished, machine, network, group, progress), dataset, progress)[0]


def predict(
    folder: Path, paths: Sequence[Path], out: Path, keep: Sequence[str], machine: Machine, group: Group,
    progress: Progress, network: Network | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Write each row's prediction, in order, after the columns in `keep`."""
    finished, files = FinishedRun.open(folder), data_files(paths)
    run, unknown = finished.run, UnknownShare()
    if out.exists() and any(map(out.samefile, files)):
        raise ValueError(f"--out {out} is one of the inputs. Write the predictions to another file.")
    names = [f"prediction_{label}" for label in run.schema.labels] if len(run.schema.labels) > 1 else ["prediction"]
    if clashes := [name for name in keep if name in names]:
        raise ValueError(f"--keep cannot copy a column named {clashes[0]!r}: the output has its own.")
    dataset = Dataset.open(files, run.schema, read_targets=None, keep=keep)
    scorer = Scorer.of_run(finished, machine, network, group, progress)
    _check_same_work(run, dataset, group)

    def tables() -> Iterator[Any]:
        for batch in scorer.score_while_reading(dataset.read(), progress):
            unknown.add(batch)
            predictions = dict(zip(names, run.task.predictions(batch.outputs).T, strict=True))
            yield pa.table({**{name: batch.examples.kept[name] for name in keep}, **predictions})

    progress.start("predicting", dataset.rows)
    if group.rank == 0:
        write_tables(out, PREDICTION_FORMATS, tables())
    else:
        deque(tables(), maxlen=0)
    group.exchange_counts("predicting")  # no rank returns before the file is there
    return {"rows": dataset.rows, "unknown_share": unknown.result(), "out": str(out)}
