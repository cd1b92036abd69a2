"""Showing a run's curves while it trains: in its report, in `metrics.jsonl` and for TensorBoard."""

import dataclasses
import importlib.util
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import report
from .run import Run
from .state import TrainState

_LEAST_SECONDS = 2.0
_WAIT_FOR_EACH_SECOND_OF_WRITING = 100
_PLACE = ("kind", "step")


def check_can_write(tensorboard: Path | None) -> None:
    if tensorboard is not None and importlib.util.find_spec("tensorboardX") is None:
        raise ImportError("--tensorboard needs tensorboardX: pip install 'one-embedding[tensorboard]'.")


class Watcher:
    def __init__(self, run: Run, state: TrainState, tensorboard: Path | None) -> None:
        self._run, self._state, self._next_report = run, state, time.monotonic() + _LEAST_SECONDS
        self._last_drawn = self._last_reported = state.history[-1] if state.history else None
        self._board: Any = None
        if tensorboard is not None:
            import tensorboardX

            # Points past a checkpoint are of steps that will be taken again.
            self._board = tensorboardX.SummaryWriter(str(tensorboard), purge_step=state.step + 1, flush_secs=2)

    def update(self, results: Callable[[], dict[str, Any]]) -> None:
        history = self._state.history
        if history and self._board is not None:
            self._draw()
        if history and history[-1] is not self._last_reported and (began := time.monotonic()) > self._next_report:
            run = dataclasses.replace(self._run, results=results())
            report.write(run, report.records_of(self._state, {}, []), has_result=run.is_stream)
            took, self._last_reported = time.monotonic() - began, history[-1]
            self._next_report = began + max(_LEAST_SECONDS, _WAIT_FOR_EACH_SECOND_OF_WRITING * took)

    def _draw(self) -> None:
        new = list(itertools.takewhile(lambda point: point is not self._last_drawn, reversed(self._state.history)))
        for point in reversed(new):
            by_label = {f"/{label}": figures for label, figures in point.get("labels", {}).items()}
            for suffix, figures in {"": point, **by_label}.items():
                for name, value in figures.items():
                    if isinstance(value, float | int) and name not in _PLACE:
                        self._board.add_scalar(f"{point['kind']}/{name}{suffix}", value, point["step"])
            self._last_drawn = point

    def close(self) -> None:
        if self._board is not None:
            self._draw()
            self._board.close()
