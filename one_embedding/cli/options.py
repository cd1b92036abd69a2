"""Flags made from declared options."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from .._options import Option
from ..data.reading import Reading
from ..train.options import COMMON, Machine, Settings, options_by_topic

F = TypeVar("F", bound=Callable[..., None])


def _parameter(declared: Option, title: str, section: Any) -> inspect.Parameter:
    kind = str if declared.is_comma_list else list[Path] if declared.kind == Sequence[Path] else declared.kind
    # None tells an option that was not given from one that was given its default, which inheritance needs.
    is_inherited = section in (Settings, Reading)
    default = declared.default if (kind is bool and not is_inherited) or section is Machine else None
    flags = f"{declared.flag}/--no-{declared.flag[2:]}" if kind is bool and is_inherited else declared.flag
    details = typer.Option(
        flags,
        help=declared.description,
        metavar=declared.metavar,
        rich_help_panel=None if title == COMMON else title,
        show_default=False,
    )
    annotation: Any = Annotated[kind if default is not None else kind | None, details]
    return inspect.Parameter(declared.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def with_options(*names: str) -> Callable[[F], F]:
    """Give a command these options of `train`, or all of them, in place of its `**options`."""

    def add_to(command: F) -> F:
        *own, _ = inspect.signature(command).parameters.values()
        added = [
            _parameter(declared, title, section)
            for title, options in options_by_topic().items()
            for section, declared in options
            if not names or declared.name in names
        ]
        command.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return command

    return add_to
