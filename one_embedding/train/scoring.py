"""Evaluating and predicting."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..core.grad_mode import no_grad
from ..ops.creation import from_numpy
from ..store.progress import Progress
from ..transport.agreement import check_same
from ..transport.mpi import share
from ..transport.world import RANK, WORLD_SIZE
from .click_model import ClickModel
from .data.batches import Log, in_background, rebatched
from .data.examples import Examples
from .data.output import PREDICTION_FORMATS, write_tables
from .data.schema import Schema
from .data.sources import data_files, open_source
from .metrics import Scores, summary
from .models import Network
from .run import Run
from .settings import Machine

BATCH_ROWS = 4096  # fixed, since a product's last bits depend on its shape


def open_log(files: Sequence[Path], schema: Schema, **options: Any) -> Log:
    return Log([open_source(path, schema.form) for path in files], schema, **options)


def checked_logits(logits: np.ndarray) -> np.ndarray:
    if not np.isfinite(logits).all():
        raise FloatingPointError("The model's output is not finite: its weights are too large. Lower the --lr.")
    return logits


@no_grad()
def _logits(model: ClickModel, stream: Iterator[Examples], progress: Progress) -> Iterator[tuple[Examples, Any]]:
    """Ranks take whole batches in turn, so that their number changes no bit, and all get the results."""
    model.eval()
    batches, rows, read, unknown = rebatched(in_background(stream), BATCH_ROWS), 0, 0, 0
    while turn := list(itertools.islice(batches, WORLD_SIZE)):
        model.values_read = model.values_unknown = 0
        own = model(model.inputs(turn[RANK] if len(turn) > RANK else turn[0][:1])).numpy()  # a spare rank serves rows
        results = share("scoring", (own, model.values_read, model.values_unknown))
        for batch, (logits, values, strangers) in zip(turn, results, strict=False):
            rows, read, unknown = rows + len(batch), read + values, unknown + strangers
            progress.advance(len(batch), f"{rows:,} rows")
            yield batch, checked_logits(logits)
    model.values_read, model.values_unknown = read, unknown


def score(model: ClickModel, schema: Schema, stream: Iterator[Examples], progress: Progress) -> dict[str, Any]:
    """Return each label's figures."""
    scores = {name: Scores() for name in schema.labels}
    for batch, logits in _logits(model, stream, progress):
        weights = batch.weights[:, 0].astype(np.float64) if batch.weights.size else 1.0
        for number, own in enumerate(scores.values()):
            own.add(
                logits[:, number], batch.labels[:, number], weights, batch.groups[:, 0] if batch.groups.size else None
            )
    return {name: own.result() for name, own in scores.items()}


def _unknown_share(model: ClickModel) -> float:
    return model.values_unknown / max(model.values_read, 1)


def measure(model: ClickModel, schema: Schema, log: Log, progress: Progress) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the results to show, and each label's figures."""
    progress.start("evaluating", log.rows)
    by_label = score(model, schema, log.read(), progress)
    for name, figures in by_label.items():
        if figures["auc"] is None:
            progress.note(f"All rows have the same {name}, so the AUC is undefined.")
    return {**summary(by_label), "rows": log.rows, "unknown_share": _unknown_share(model)}, by_label


def _check_same_work(run: Run, log: Log) -> None:
    check_same("what they score", {"the run's results": run.results, "the number of rows": log.rows})


def evaluate(
    folder: Path, paths: Sequence[Path], machine: Machine, progress: Progress, network: Network | None = None
) -> dict[str, Any]:
    run = Run.read_finished(folder)
    log = open_log(data_files(paths), run.schema)
    _check_same_work(run, log)
    return measure(run.open_model(machine, progress, network), run.schema, log, progress)[0]


def predict(
    folder: Path, paths: Sequence[Path], out: Path, keep: Sequence[str], machine: Machine, progress: Progress,
    network: Network | None = None,
) -> dict[str, Any]:  # fmt: skip
    """Write each row's click probability, in order, after the columns in `keep`."""
    run, files = Run.read_finished(folder), data_files(paths)
    if out.exists() and any(map(out.samefile, files)):
        raise ValueError(f"--out {out} is one of the inputs. Write the predictions to another file.")
    names = [f"prediction_{label}" for label in run.schema.labels] if len(run.schema.labels) > 1 else ["prediction"]
    for name in set(names) & set(keep):
        raise ValueError(f"--keep cannot copy a column named {name!r}: the output has its own.")
    log, model = open_log(files, run.schema, labelled=False, keep=keep), run.open_model(machine, progress, network)
    _check_same_work(run, log)

    def tables() -> Iterator[Any]:
        for batch, logits in _logits(model, log.read(), progress):
            chances = dict(zip(names, from_numpy(logits).sigmoid().numpy().T, strict=True))
            yield pa.table({**{name: batch.kept[name] for name in keep}, **chances})

    progress.start("predicting", log.rows)
    if RANK == 0:
        write_tables(out, PREDICTION_FORMATS, tables())
    else:
        deque(_logits(model, log.read(), progress), maxlen=0)
    share("predicting", None)  # no rank returns before the file is there
    return {"rows": log.rows, "unknown_share": _unknown_share(model), "out": str(out)}
