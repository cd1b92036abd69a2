"""What a `train` command asks for, and what follows from it and from the data."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .._io.remote import check_local
from .._options import TaskKind, changes, flag, options_only_for
from ..data.epochs import ExampleRows
from ..data.examples import Examples
from ..data.reading import Reading
from ..data.roles import Roles
from ..data.sources import STANDARD_STREAM, Data, Input, find_inputs
from ..transport.group import Group
from .defaults import inherited
from .models import Network
from .options import CUSTOM, Control, Machine, Settings
from .run import FinishedRun, Run
from .tasks.task import OwnLoss

_LOCAL_PATHS = ("init_from", "publish", "bad_rows", "tensorboard")
_FOR_STREAMS = ("publish_every", "bad_rows", "max_bad_share")


@dataclass(frozen=True)
class Job:
    data: Data
    out: Path
    group: Group
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # only those that were given
    reading: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # likewise
    roles: Roles = dataclasses.field(default_factory=Roles)
    machine: Machine = dataclasses.field(default_factory=Machine)
    eval_data: Data = ()
    control: Control = dataclasses.field(default_factory=Control)
    network: Network | None = None
    valid_data: Data = ()
    own_loss: OwnLoss | None = None
    items: Data = ()
    users: Data = ()
    on_validation: Callable[[float, float, dict[str, Any]], None] | None = None  # gets epochs, watched value, figures
    trials: Sequence[dict[str, Any]] = ()  # of the search that chose the settings

    def __post_init__(self) -> None:
        Settings(**self.settings)  # which checks them
        Reading(**self.reading)
        if self.valid_data and "valid" in self.settings:
            raise ValueError("Give --valid or --valid-data, but not both.")
        earlier, control = self.control.init_from, self.control
        paths = {"out": self.out, **{name: getattr(control, name) for name in _LOCAL_PATHS}}
        for name, path in paths.items():
            check_local(flag(name), path or Path())
        if earlier is None and (control.add_columns or control.drop_columns):
            raise ValueError("--add-columns and --drop-columns are for --init-from. A first run takes --ignore.")
        if not self.is_stream and (given := [name for name in _FOR_STREAMS if getattr(control, name) is not None]):
            raise ValueError(f"{flag(given[0])} is for a stream: `train -` or `train FOLDER --follow`.")
        if control.publish is not None and control.publish.resolve() == self.out.resolve():
            raise ValueError("--publish needs a folder of its own, and not that of --out.")
        if earlier is not None and earlier.resolve() == self.out.resolve():
            raise ValueError(f"{earlier} is an input, and would be replaced. Choose another --out.")

    @property
    def is_stream(self) -> bool:
        return self.control.follow or (self.data == [STANDARD_STREAM] and not STANDARD_STREAM.exists())

    @property
    def is_trial(self) -> bool:
        """Only a trial's validation is of use."""
        return self.on_validation is not None

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the command decides."""
        return dict(self.settings) if self.network is None else {**self.settings, "model": CUSTOM}

    def options_only_for(self, task: TaskKind) -> list[str]:
        """Return the flags that were given, and that only this task takes."""
        roles = [name for name, value in vars(self.roles).items() if value]
        given = [*self.settings, *roles, *(name for name in ("items", "users") if getattr(self, name))]
        given += [name for name, value in vars(self.control).items() if value]
        own = [name for section in (Settings, Roles, Control) for name in options_only_for(task, section)]
        return [flag(name) for name in given if name in own]

    def changes_from(self, stored: Run, settings: Settings) -> str:
        """Say how settings differ from a stored run's. A lower rate is allowed, as the way out of a divergence."""
        allowed = stored.settings
        if stored.results is None and self.given.get("lr", allowed.lr) < allowed.lr:
            allowed = dataclasses.replace(allowed, lr=settings.lr)
        return "; ".join(changes(allowed, settings))

    def settings_after(self, earlier: FinishedRun | None) -> Settings:
        """Return those that were given or inherited. The rest are None, or have defaults that never change."""
        return (
            Settings(**self.given) if earlier is None else inherited(self.given, self.roles, earlier.run, self.control)
        )


class Files(NamedTuple):
    """A job's inputs, with its folders and globs expanded."""

    data: list[Input]
    valid: list[Input]
    eval: list[Input]
    items: list[Input]
    users: list[Input]

    @classmethod
    def of(cls, job: Job) -> "Files":
        optional = job.valid_data, job.eval_data, job.items, job.users
        return cls(find_inputs(job.data), *(find_inputs(data) if data else [] for data in optional))

    @property
    def learnt_from(self) -> list[Input]:
        return [*self.data, *self.valid, *self.items, *self.users]


@dataclass(frozen=True)
class Plan:
    run: Run
    is_resumed: bool
    files: Files
    training: ExampleRows
    validation: ExampleRows  # may be empty
    sample: Examples  # the first rows
    warnings: list[str]
    earlier: FinishedRun | None  # the run to start from

    @property
    def eval_rows(self) -> int | None:
        """The size of --eval, if it was given."""
        raise NotImplementedError

    def describe(self) -> str:
        return self.run.schema.describe()


def snapshot_id(earlier: FinishedRun | None) -> str | None:
    return None if earlier is None else earlier.snapshot.description.snapshot_id


def reading_and_loss_changes(job: Job, stored: Run) -> list[str]:
    """Say how this command differs from a stored run in these two, which no resume may change."""
    differences = changes(stored.schema.reading, stored.schema.with_reading(job.reading).reading)
    if stored.has_own_loss != (job.own_loss is not None):
        differences.append(f"it had {'a' if stored.has_own_loss else 'no'} loss of a program's own")
    return differences


def digests(inputs: list[Input]) -> list[list[str]]:
    return [[one.name, one.digest()] for one in inputs]
