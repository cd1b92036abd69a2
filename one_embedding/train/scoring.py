"""Evaluating and predicting."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._io.progress import Progress
from ..core.grad_mode import no_grad
from ..data.batches import Log, in_background, rebatched
from ..data.examples import Examples
from ..data.output import PREDICTION_FORMATS, write_tables
from ..data.schema import Schema
from ..data.sources import data_files, open_source
from ..ops.creation import from_numpy
from ..transport.world import WORLD
from .click_model import ClickModel, Outputs
from .metrics import Scores, summary
from .models import Network
from .run import FinishedRun, Run
from .settings import Machine

BATCH_ROWS = 4096  # fixed, since a product's last bits depend on its shape


def open_log(files: Sequence[Path], schema: Schema, **options: Any) -> Log:
    return Log([open_source(path, schema.form) for path in files], schema, **options)


def checked_logits(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise FloatingPointError("The model's output is not finite: its weights are too large. Lower the --lr.")
    return logits


class Scored(NamedTuple):
    examples: Examples
    logits: np.ndarray
    unknown: np.ndarray  # how many of each row's values have no row in the table


class UnknownShare:
    """The share of values that have no row. A row of the data counts as often as its weight says."""

    def __init__(self) -> None:
        self._unknown = self._values = 0.0

    def add(self, batch: Scored) -> None:
        weights = _weights(batch.examples)
        self._unknown += float((batch.unknown * weights).sum())
        self._values += float((batch.examples.ids_by_row * weights).sum())

    def result(self) -> float:
        return self._unknown / self._values if self._values else 0.0


def _weights(examples: Examples) -> Any:
    return examples.weights[:, 0].astype(np.float64) if examples.weights.size else 1.0


def _unknown_by_row(batch: Examples, outputs: Outputs) -> np.ndarray:
    unknown = np.zeros(len(batch))
    if outputs.ids_known is not None:
        unknown += (~outputs.ids_known.numpy()).sum(1)
    if outputs.bag_keys_known is not None:
        rows = np.repeat(np.arange(len(batch)), batch.bags.lengths.sum(1))
        unknown += np.bincount(rows[~outputs.bag_keys_known.numpy()], minlength=len(batch))
    return unknown


def batches_to_score(model: ClickModel, stream: Iterable[Examples]) -> Iterator[Examples]:
    return rebatched(stream, min(BATCH_ROWS, model.rows_at_once))


@no_grad()
def _scored(model: ClickModel, stream: Iterator[Examples], progress: Progress) -> Iterator[Scored]:
    """Ranks take whole batches in turn, so that their number changes no bit, and all get the results."""
    model.eval()
    batches, rows = batches_to_score(model, in_background(stream)), 0
    while turn := list(itertools.islice(batches, WORLD.size)):
        own = turn[WORLD.rank] if len(turn) > WORLD.rank else turn[0][:1]  # a spare rank still serves rows
        outputs = model(model.inputs(own))
        results = WORLD.all_gather_object("scoring", (outputs.logits.numpy(), _unknown_by_row(own, outputs)))
        for batch, (logits, unknown) in zip(turn, results, strict=False):
            rows += len(batch)
            progress.advance(len(batch), f"{rows:,} rows")
            yield Scored(batch, checked_logits(logits), unknown)


def score(
    model: ClickModel, schema: Schema, stream: Iterator[Examples], progress: Progress
) -> tuple[dict[str, Any], float]:
    """Return each label's figures, and the share of unknown values."""
    scores, unknown = {name: Scores() for name in schema.labels}, UnknownShare()
    for batch in _scored(model, stream, progress):
        examples = batch.examples
        groups = examples.groups[:, 0] if examples.groups.size else None
        for number, own in enumerate(scores.values()):
            own.add(batch.logits[:, number], examples.labels[:, number], _weights(examples), groups)
        unknown.add(batch)
    return {name: own.result() for name, own in scores.items()}, unknown.result()


def measure(model: ClickModel, schema: Schema, log: Log, progress: Progress) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the results to show, and each label's figures."""
    if schema.weight and (unweighted := log.lacking(schema.weight)):
        progress.note(f"{unweighted[0]} has no column {schema.weight!r}, so each of its rows counts once.")
    progress.start("evaluating", log.rows)
    by_label, unknown_share = score(model, schema, log.read(), progress)
    for name, figures in by_label.items():
        if figures["auc"] is None:
            progress.note(f"All rows have the same {name}, so the AUC is undefined.")
    return {**summary(by_label), "rows": log.rows, "unknown_share": unknown_share}, by_label


def _check_same_work(run: Run, log: Log) -> None:
    WORLD.check_same("what they score", {"the run's results": run.results, "the number of rows": log.rows})


def evaluate(
    folder: Path, paths: Sequence[Path], machine: Machine, progress: Progress, network: Network | None = None
) -> dict[str, Any]:
    finished = FinishedRun.open(folder)
    log = open_log(data_files(paths), finished.run.schema)
    _check_same_work(finished.run, log)
    return measure(finished.model(machine, progress, network), finished.run.schema, log, progress)[0]


def predict(
    folder: Path, paths: Sequence[Path], out: Path, keep: Sequence[str], machine: Machine, progress: Progress,
    network: Network | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Write each row's click probability, in order, after the columns in `keep`."""
    finished, files = FinishedRun.open(folder), data_files(paths)
    run, unknown = finished.run, UnknownShare()
    if out.exists() and any(map(out.samefile, files)):
        raise ValueError(f"--out {out} is one of the inputs. Write the predictions to another file.")
    names = [f"prediction_{label}" for label in run.schema.labels] if len(run.schema.labels) > 1 else ["prediction"]
    for name in set(names) & set(keep):
        raise ValueError(f"--keep cannot copy a column named {name!r}: the output has its own.")
    log, model = open_log(files, run.schema, labelled=False, keep=keep), finished.model(machine, progress, network)
    _check_same_work(run, log)

    def tables() -> Iterator[Any]:
        for batch in _scored(model, log.read(), progress):
            unknown.add(batch)
            chances = dict(zip(names, from_numpy(batch.logits).sigmoid().numpy().T, strict=True))
            yield pa.table({**{name: batch.examples.kept[name] for name in keep}, **chances})

    progress.start("predicting", log.rows)
    if WORLD.rank == 0:
        write_tables(out, PREDICTION_FORMATS, tables())
    else:
        for batch in _scored(model, log.read(), progress):
            unknown.add(batch)
    WORLD.all_gather_object("predicting", None)  # no rank returns before the file is there
    return {"rows": log.rows, "unknown_share": unknown.result(), "out": str(out)}
