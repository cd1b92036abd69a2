"""Options that are declared once, as fields of a dataclass.

The flag, the Python keyword, the check, inheritance and the manual's table are all derived from that declaration.
This module is imported for `--help`, so it and the declarations must stay light.
"""

import dataclasses
import sys
import types
import typing
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

from .store.errors import OptionError

Check = Callable[[Any], str | None]  # says what a value must be, if it is not that
# Under --init-from: kept unless it is given; never changed; or decided anew from the data unless it was ever given.
Inheritance = Literal["kept", "fixed", "sized"]
TaskKind = Literal["ranking", "retrieval"]


@dataclass(frozen=True)
class Option:
    name: str
    kind: Any  # its annotation, without None
    default: Any
    help: str
    shown_default: str | None
    check: Check | None
    inheritance: Inheritance
    metavar: str | None
    task: TaskKind | None  # the only one that takes it

    @property
    def flag(self) -> str:
        return flag(self.name)

    @property
    def is_comma_list(self) -> bool:
        return self.kind in (Sequence[str], Sequence[int])

    @property
    def default_text(self) -> str:
        if self.shown_default is not None:
            return self.shown_default
        if self.default is None or self.default is False or self.default == ():
            return ""
        return f"{self.default:g}" if isinstance(self.default, float) else str(self.default)

    @property
    def description(self) -> str:
        return f"{self.help} Default: {self.default_text}." if self.default_text else self.help


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def option(
    default: Any,
    help: str,
    *,
    shown_default: str | None = None,
    check: Check | None = None,
    inheritance: Inheritance = "kept",
    metavar: str | None = None,
    task: TaskKind | None = None,
) -> Any:
    """Declare a field as an option. `shown_default` describes a default of None that is filled in later."""
    details = {"help": help, "shown_default": shown_default, "check": check, "inheritance": inheritance}
    return dataclasses.field(default=default, metadata={**details, "metavar": metavar, "task": task})


def options_of(section: Any) -> list[Option]:
    """Return the options that a dataclass declares."""

    def without_none(kind: Any) -> Any:
        return typing.get_args(kind)[0] if isinstance(kind, types.UnionType) else kind

    return [
        Option(own.name, without_none(own.type), own.default, **own.metadata) for own in dataclasses.fields(section)
    ]


def options_only_for(task: TaskKind, section: Any) -> list[str]:
    return [declared.name for declared in options_of(section) if declared.task == task]


def check_options(values: Any) -> None:
    for declared in options_of(values):
        value = getattr(values, declared.name)
        if value is not None and declared.check is not None and (wanted := declared.check(value)):
            raise OptionError(f"{declared.flag} must be {wanted}, but got {value!r}.")


def changes(before: Any, after: Any) -> list[str]:
    """Describe how two sets of the same options differ."""

    def as_text(value: Any) -> str:
        return ",".join(map(str, value)) or "unset" if isinstance(value, list | tuple) else str(value)

    texts = ((own.flag, *(as_text(getattr(one, own.name)) for one in (before, after))) for own in options_of(after))
    return [f"{name} was {old}, not {new}" for name, old, new in texts if old != new]


def one_of(names: Collection[str]) -> Check:
    return lambda value: None if value in list(names) else f"one of {', '.join(names)}"


def whole(lowest: int, highest: int | None = None) -> Check:
    def check(value: Any) -> str | None:
        is_whole = isinstance(value, Integral) and not isinstance(value, bool)
        if is_whole and lowest <= value <= (2**63 - 1 if highest is None else highest):
            return None
        return f"an integer of at least {lowest}" if highest is None else f"an integer from {lowest} to {highest}"

    return check


def each(check: Check) -> Check:
    """Check a list of at least one entry."""

    def check_all(values: Any) -> str | None:
        wanted = next(filter(None, map(check, values or [None])), None)
        return wanted and f"a comma list, in which each entry is {wanted}"

    return check_all


def number(is_allowed: Callable[[float], bool], wanted: str) -> Check:
    def check(value: Any) -> str | None:
        if isinstance(value, int) and abs(value) > sys.float_info.max:
            return "a number that a float can hold"
        return None if is_allowed(value) else wanted

    return check
