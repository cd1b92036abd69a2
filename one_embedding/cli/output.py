"""What commands show: progress on standard error, and results on standard output."""

import json
import re
from collections import deque
from collections.abc import Sequence
from typing import Annotated, Any, Self

import typer

from .._io.progress import Progress
from ..transport.world import WORLD

_REMEMBERED_WARNINGS = 100  # so that none is repeated, and a stream's do not pile up
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def printable(text: str) -> str:
    """Keep names from users' files from acting as terminal commands."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def show(result: dict[str, Any], as_json: bool, indent: str = "") -> None:
    if WORLD.rank:
        return
    if as_json:
        print(json.dumps(result, allow_nan=False))
        return
    width = max(map(len, result), default=0)
    for name, value in result.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = {str(number): entry for number, entry in enumerate(value, 1)}
        if name.endswith("warnings") and isinstance(value, list):
            for warning in value:
                print(printable(f"{indent}Warning: {warning}"))
        elif isinstance(value, dict):
            print(printable(f"{indent}{name}"))
            show(value, False, indent + "  ")
        else:
            print(printable(f"{indent}{name:<{width}}  {_text(value)}"))


def show_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print columns that line up, between empty lines."""
    if WORLD.rank:
        return
    lines = [["" if value is None else printable(_text(value)) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("", *("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines), "", sep="\n")


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value)) or "none"
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "none"}[value]
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() else f"{value:.4f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


class ProgressBar(Progress):
    def __init__(self) -> None:
        from rich import console, progress

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=24),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.fields[status]}", markup=False),
            console=console.Console(stderr=True, quiet=WORLD.rank > 0),
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._task: Any = None
        self._warnings: deque[str] = deque(maxlen=_REMEMBERED_WARNINGS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *error: object) -> None:
        self._end(completed=error_type is None)

    def _end(self, completed: bool) -> None:
        if self._task is not None:
            if completed:
                self._bars.update(self._task, completed=self._bars.tasks[-1].total)
            self._bars.stop()
            self._bars.remove_task(self._task)
            self._task = None

    def start(self, title: str, total: float) -> None:
        self._end(completed=True)
        self._task = self._bars.add_task(printable(title), total=max(total, 1), status="")
        self._bars.start()

    def advance(self, amount: float, status: str = "") -> None:
        self._bars.update(self._task, advance=amount, status=status)

    def show_status(self, status: str) -> None:
        if self._task is None or self._bars.tasks[-1].total is not None:
            self._end(completed=True)
            self._task = self._bars.add_task("training", total=None, status="")
            self._bars.start()
        self._bars.update(self._task, status=status)

    def note(self, message: str) -> None:
        if message in self._warnings:
            return
        if message.startswith("Warning: "):
            self._warnings.append(message)
        self._end(completed=True)
        self._bars.console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def replace_by(self, message: str) -> None:
        if self._task is not None:
            self._bars.update(self._task, visible=False)
        self.note(message)
