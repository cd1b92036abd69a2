"""Evaluating and predicting."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .. import nn
from ..core.grad_mode import no_grad
from ..ops.creation import from_numpy
from ..ops.loss import area_under_curve, binary_cross_entropy_with_logits
from ..store.progress import Progress
from .data.batches import Examples, in_background, read_examples, rebatched
from .data.chunks import Source
from .data.output import PREDICTION_FORMATS, write_tables
from .data.schema import Schema
from .data.sources import open_source
from .run import Run
from .settings import Machine

_BATCH_ROWS = 4096  # fixed, since a product's last bits depend on its shape
_PREDICTION = "prediction"


def total_bytes(sources: Sequence[Source]) -> int:
    return sum(source.path.stat().st_size for source in sources)


@no_grad()
def _logits(model: nn.Module, stream: Iterator[Examples], progress: Progress) -> Iterator[tuple[Examples, Any]]:
    rows, device = 0, next(model.parameters()).device
    for batch in rebatched(in_background(stream), _BATCH_ROWS):
        logits = model(from_numpy(batch.dense).to(device), from_numpy(batch.ids).to(device)).cpu()
        if not logits.isfinite().all():
            raise FloatingPointError(
                "The model's output is not finite: its weights are too large. Train with a lower --lr."
            )
        rows += len(batch)
        progress.advance(float(batch.file_bytes.sum()), f"{rows:,} rows")
        yield batch, logits


def measure(model: nn.Module, schema: Schema, sources: Sequence[Source], progress: Progress) -> dict[str, Any]:
    """Return `auc`, `logloss` and `rows`. The AUC is exact, and None if only one class occurs."""
    progress.start("evaluating", total_bytes(sources))
    positives, negatives, loss, rows = [], [], 0.0, 0
    for batch, logits in _logits(model.eval(), read_examples(sources, schema, labelled=True), progress):
        loss += binary_cross_entropy_with_logits(logits.double(), from_numpy(batch.labels), reduction="sum").item()
        positives.append(logits.numpy()[batch.labels == 1])
        negatives.append(logits.numpy()[batch.labels == 0])
        rows += len(batch)
    auc = area_under_curve(np.concatenate(positives), np.concatenate(negatives))
    if math.isnan(auc):
        progress.note("All rows have the same label, so the AUC is undefined.")
    return {"auc": None if math.isnan(auc) else auc, "logloss": loss / rows, "rows": rows}


def evaluate(folder: Path, paths: Sequence[Path], machine: Machine, progress: Progress) -> dict[str, Any]:
    run = Run.read(folder)
    sources = [open_source(path, run.schema.known_names) for path in paths]
    return measure(run.open_model(machine, progress), run.schema, sources, progress)


def predict(
    folder: Path, paths: Sequence[Path], out: Path, keep: Sequence[str], machine: Machine, progress: Progress
) -> dict[str, Any]:
    """Write each row's click probability, in order, after the columns in `keep`."""
    run = Run.read(folder)
    sources = [open_source(path, run.schema.known_names) for path in paths]
    if out.exists() and any(out.samefile(path) for path in paths):
        raise ValueError(f"--out {out} is one of the inputs. Write the predictions to another file.")
    if _PREDICTION in keep:
        raise ValueError(f"--keep cannot copy a column named {_PREDICTION!r}: the output has its own.")
    results = {"rows": 0, "out": str(out)}

    def tables(model: nn.Module) -> Iterator[Any]:
        rows = 0
        for batch, logits in _logits(model, read_examples(sources, run.schema, labelled=False, keep=keep), progress):
            results["rows"] = rows = rows + len(batch)
            yield pa.table({**{name: batch.kept[name] for name in keep}, _PREDICTION: logits.sigmoid().numpy()})

    model = run.open_model(machine, progress)
    progress.start("predicting", total_bytes(sources))
    write_tables(out, PREDICTION_FORMATS, tables(model))
    return results
