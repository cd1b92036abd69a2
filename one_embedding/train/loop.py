"""Training, from files to a run folder."""

import dataclasses
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import nn
from ..core.dtypes import float64
from ..core.generator import manual_seed
from ..ops.creation import from_numpy, zeros
from ..store.paths import RUN_TABLE
from ..store.progress import Progress
from ..store.staging import is_vacant, staged
from .data.batches import Examples, find_columns, in_background, read_examples, rebatched, shuffled
from .data.chunks import DataError, Source
from .data.schema import Roles, infer_schema
from .data.sources import open_source
from .run import Run, is_run
from .scoring import measure, total_bytes
from .settings import OPTIMIZERS, Machine, Settings, batch_size_for, make_optimizer, make_table

_STEPS_BETWEEN_WAITS = 32  # reading the loss leaves a GPU idle


def _diverged(what: str, settings: Settings) -> FloatingPointError:
    return FloatingPointError(
        f"Training stopped: {what} not finite. Nothing was saved. Try an --lr below {settings.lr}."
    )


def _with_inputs(batches: Iterable[Examples], model: nn.Module, machine: Machine) -> Iterator[tuple[Examples, Any]]:
    """Yield each batch with its tensors, once the next one's rows are on their way."""
    previous = None
    for batch in batches:
        tensors = [from_numpy(array).to(machine.device) for array in (batch.dense, batch.ids, batch.labels)]
        if machine.store != "device_mem":
            model.embedding.prefetch(tensors[1])
        if previous is not None:
            yield previous
        previous = batch, tensors
    if previous is not None:
        yield previous


def _fit(model: nn.Module, run: Run, sources: Sequence[Source], machine: Machine, progress: Progress) -> dict[str, Any]:
    settings = run.settings
    optimizer, log_loss = make_optimizer(settings, model), nn.BCEWithLogitsLoss()
    random = np.random.default_rng(settings.seed)
    steps, started = 0, time.perf_counter()
    look_every = 1 if machine.device.startswith("cpu") else _STEPS_BETWEEN_WAITS
    for epoch in range(1, settings.epochs + 1):
        progress.start(f"epoch {epoch}/{settings.epochs}", total_bytes(sources))
        rows, clicks, total_loss, status = 0, 0, zeros((), dtype=float64, device=machine.device), ""
        windows = in_background(shuffled(read_examples(sources, run.schema, labelled=True), random))
        for batch, (dense, ids, labels) in _with_inputs(rebatched(windows, settings.batch_size or 1), model, machine):
            loss = log_loss(model(dense, ids), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)
            steps, rows, clicks = steps + 1, rows + len(batch), clicks + int(batch.labels.sum())
            total_loss = total_loss + loss.detach().double() * len(batch)
            if steps % look_every == 0:
                if not math.isfinite(total_loss.item()):
                    raise _diverged(f"by step {steps} the loss is", settings)
                status = f"{rows:,} rows, loss {total_loss.item() / rows:.4f}"
            progress.advance(float(batch.file_bytes.sum()), status)
        if clicks in (0, rows):
            progress.note(
                f"Every training row has the label {int(clicks > 0)}, so the model has learnt nothing of use."
            )
    if model.embedding._table.diverged or not all(x.isfinite().all() for x in [total_loss, *model.parameters()]):
        raise _diverged("some weights are", settings)
    return {
        "train_rows": rows,
        "train_loss": total_loss.item() / rows,
        "steps": steps,
        "batch_size": settings.batch_size,
        "table_rows": model.embedding.num_rows(),
        "seconds": round(time.perf_counter() - started, 3),
    }


def _check_destination(out: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
    if is_vacant(out):
        return
    if not is_run(out):
        raise FileExistsError(f"{out} exists and is not a run. Choose another --out.")
    if not overwrite:
        raise FileExistsError(f"{out} already holds a run. Choose another --out, or replace it with --overwrite.")
    for path in inputs:
        if path.resolve().is_relative_to(out.resolve()):
            raise ValueError(f"--overwrite would delete the input {path}. Move it out of {out}.")


def train(
    paths: Sequence[Path],
    out: Path,
    settings: Settings,
    roles: Roles,
    machine: Machine,
    progress: Progress,
    eval_paths: Sequence[Path] = (),
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train a model and save it at `out`, which changes only once everything has succeeded."""
    _check_destination(out, overwrite, [*paths, *eval_paths])
    sources = [open_source(path, roles.known_names) for path in paths]
    schema, bytes_per_row = infer_schema(sources[0], roles)
    eval_sources = [open_source(path, schema.known_names) for path in eval_paths]
    for source in eval_sources:
        find_columns(source, schema, labelled=True)
    rows = total_bytes(sources) / bytes_per_row
    settings = dataclasses.replace(
        settings,
        lr=settings.lr or OPTIMIZERS[settings.optimizer][1],
        batch_size=settings.batch_size or batch_size_for(rows),
    )
    progress.note(f"label: {schema.label}\ndense: {', '.join(schema.dense) or 'none'}\nids: {', '.join(schema.sparse)}")
    eval_error = None
    with (
        staged(out) as draft,
        make_table(settings, machine.store_options(draft / RUN_TABLE, int(rows) + 1)) as table,
    ):
        run = Run(draft, settings, schema)
        manual_seed(settings.seed)
        model = run.make_model(table).to(machine.device)
        results = _fit(model, run, sources, machine, progress)
        try:
            results = {**(measure(model, schema, eval_sources, progress) if eval_sources else {}), **results}
        except DataError as error:  # a bad row there is no reason to lose the model
            eval_error = error
        run.save(model, results)
        _check_destination(out, overwrite, ())  # it may have been taken meanwhile
    if eval_error is not None:
        raise DataError(f"{eval_error} The model was saved in {out}: mend the file and run `eval`.")
    return {**results, "run": str(out)}
