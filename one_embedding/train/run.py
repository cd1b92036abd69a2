"""A run's description, and reading a finished one. `run_folder.py` writes them."""

import functools
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_type_hints

from .._io import documents
from .._io.attachments import Attachments, open_attachment
from .._io.errors import DamagedFileError
from ..data.drift import Profile, fits
from ..data.examples import TargetReader
from ..data.reading import Reading
from ..data.roles import Roles
from ..data.schema import Schema
from ..export.runs import RUN_INDEX, RUN_RATES, RUN_TABLE, current_run
from ..serialization import load
from ..store.snapshots import catalog
from ..store.snapshots.snapshot import Snapshot
from ..transport.group import Group
from .models import MODELS, RETRIEVERS, Network
from .options import CUSTOM, Settings
from .ranking_model import RankingModel, column_dims
from .tasks import Task, task_for
from .tasks.retrieval import RetrievalTask
from .tasks.task import OwnLoss, TrainingTask

ONLY_RECOMMENDS = "recommends items, and predicts no label. Use `recommend`."
ONLY_PREDICTS = "predicts labels. To recommend items, train with --user and --item."
VERSION = 3
SNAPSHOT = "final"
DENSE, CHECKPOINT = "dense", "checkpoint"
# What a retrieval run keeps beside its table, by name.
ATTACHMENTS = {name: RUN_TABLE.with_name(f"{name}.arrow") for name in ("catalogue", "histories", "items", "users")}
_KIND = "one-embedding run"
_SCHEMA = {**get_type_hints(Schema), "reading": get_type_hints(Reading)}
_OPTIONAL = {
    "sized_by_data": list[str] | None,
    "trace": dict | None,
    "descriptions": dict,
    "attachments": dict[str, str],
}
# The members that each version added, by section. A run is written back in its own version, which has none of them.
_ADDED = {
    2: {"": ["sized_by_data"], "schema": ["omits_rare_history"]},
    3: {
        "": [
            "profile", "valid_data", "has_own_loss", "trace", "descriptions", "description_data", "attachments",
            "is_stream",
        ],
        "schema": [
            "rules", "reading", "vectors", "time", "time_zone", "bin_edges", "label_means", "label_deviations", "added",
            "began_with_numbers",
        ],
        "roles": ["time", "user", "item"],
        "settings": [
            "hidden", "batch_norm", "cross_layers", "init_std", "dense_bins", "rates", "loss", "refit", "stop_on",
            "table_l2", "clip_norm", "average", "restart_rows", "history_length", "blocks", "heads", "negatives",
            "temperature", "precision",
        ],
    },
}  # fmt: skip
_SETTINGS_BEFORE_3 = {
    "batch_norm": False,
    "dense_bins": 0,
    "rates": (),
    "table_l2": 0.0,
    "average": False,
    "restart_rows": False,
}


def is_run(folder: Path) -> bool:
    return (folder / RUN_INDEX).is_file()


def _with_pairs(schema: dict[str, Any]) -> dict[str, Any]:
    """A document sorts its keys, but the order of the labels is that of the model's outputs."""
    return schema | {name: list(schema[name].items()) for name in ("labels", "histories")}


def _read_schema(folder: Path, stored: dict[str, Any]) -> Schema:
    schema = {**stored, **{name: dict(stored[name]) for name in ("labels", "histories")}}
    documents.check_members(folder, schema, {name: _SCHEMA[name] for name in schema})
    schema["reading"] = Reading(**schema.get("reading", {}))
    return Schema(**schema)


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Any  # `Settings`, with its defaults filled in
    roles: Roles
    schema: Schema
    data: list[list[str]]  # each training file's name and digest
    started_from: str | None = None  # the snapshot id of an earlier run's table
    results: dict[str, Any] | None = None  # None until it has finished
    sized_by_data: list[str] | None = None  # the settings that defaults decided; version 1 does not say
    profile: Profile | None = None  # of the training data, once it has finished
    valid_data: list[list[str]] = field(default_factory=list)  # as `data`
    has_own_loss: bool = False
    trace: dict[str, Any] | None = None  # from `model_trace.trace_of`, once it has finished
    descriptions: dict[str, Schema] = field(default_factory=dict)  # of the files of "items" and of "users"
    description_data: list[list[str]] = field(default_factory=list)  # those files, as `data`
    attachments: dict[str, str] = field(default_factory=dict)  # their digests, once it has finished
    is_stream: bool = False  # if so, its dense state has all that it needs to go on
    version: int = VERSION  # of the format
    own_loss: OwnLoss | None = None  # is not stored

    @property
    def is_retrieval(self) -> bool:
        return self.settings.model in RETRIEVERS

    def check_predicts(self) -> None:
        if self.is_retrieval:
            raise ValueError(f"{self.folder} {ONLY_RECOMMENDS}")

    def check_recommends(self) -> None:
        if not self.is_retrieval:
            raise ValueError(f"{self.folder} {ONLY_PREDICTS}")

    @functools.cached_property
    def training_task(self) -> TrainingTask:
        return RetrievalTask(self.schema.bags[0]) if self.is_retrieval else self.task

    @functools.cached_property
    def task(self) -> Task:
        self.check_predicts()
        return task_for(self.settings)(self.settings, self.schema, self.own_loss)

    @property
    def read_targets(self) -> TargetReader:
        return task_for(self.settings).target_reader(self.settings)

    @property
    def can_go_without_its_module(self) -> bool:
        """Whether the model is a program's own, and its trace can stand for it."""
        return self.settings.model == CUSTOM and self.trace is not None and "refused" not in self.trace

    def was_sized_by_data(self, setting: str) -> bool:
        return self.sized_by_data is None or setting in self.sized_by_data

    def write(self) -> None:
        documents.write_document(self.folder / RUN_INDEX, _KIND, self.version, self.described())

    def described(self) -> dict[str, Any]:
        body = asdict(replace(self, own_loss=None))
        del body["folder"], body["version"], body["own_loss"]
        for version in range(self.version + 1, VERSION + 1):
            for section, names in _ADDED[version].items():
                for name in names:
                    del (body[section] if section else body)[name]
        body["schema"] = _with_pairs(body["schema"])
        for role in self.descriptions:
            body["descriptions"][role] = _with_pairs(body["descriptions"][role])
        return body

    @classmethod
    def read(cls, folder: Path) -> "Run":
        """Read the run.json in this very folder. Those who hold no lock use `FinishedRun.open`."""
        if not is_run(folder):
            raise FileNotFoundError(f"{folder} is not a run: it has no {RUN_INDEX}. Give the --out folder of `train`.")
        return cls.from_description(folder, documents.read_document(folder / RUN_INDEX, _KIND, VERSION))

    @classmethod
    def from_description(cls, folder: Path, described: dict[str, Any]) -> "Run":
        try:
            body = dict(described)
            schema = _read_schema(folder, body.pop("schema"))
            documents.check_members(folder, body, {name: kind for name, kind in _OPTIONAL.items() if name in body})
            descriptions = {role: _read_schema(folder, own) for role, own in body.pop("descriptions", {}).items()}
            body["version"] = max((number for number, added in _ADDED.items() if added[""][0] in body), default=1)
            settings = Settings(**{**_SETTINGS_BEFORE_3, **body.pop("settings")})
            run = cls(folder, settings, Roles(**body.pop("roles")), schema, descriptions=descriptions, **body)
            is_possible = run.schema.is_valid() and fits(run.profile, run.schema) and run._settings_fit()
            is_possible = is_possible and run.attachments.keys() <= ATTACHMENTS.keys() and run._retrieval_fits()
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedFileError(f"{folder} is damaged: its model's description is malformed ({error}).") from error
        if not is_possible:
            raise DamagedFileError(f"{folder} is damaged: its model's description is impossible.")
        return run

    def _settings_fit(self) -> bool:
        settings, schema = self.settings, self.schema
        return (
            None not in (settings.model, settings.dim, settings.dropout, settings.schedule, settings.patience)
            and all(getattr(settings, one.name) is not None for one in fields(Settings) if one.default is not None)
            and set(settings.rates) <= set(schema.ids)
            and len(settings.loss) in (1, len(schema.labels))
            and (settings.init_std is not None or not schema.bin_edges)
        )

    def _retrieval_fits(self) -> bool:
        settings, schema = self.settings, self.schema
        return not self.is_retrieval or (
            None not in (settings.history_length, settings.negatives, settings.temperature, settings.init_std)
            and len(schema.sparse) == len(schema.bags) == 1
            and settings.dim % (settings.heads or 1) == 0
            and all(role in ("items", "users") and own.is_valid() for role, own in self.descriptions.items())
        )

    def network(self, given: Network | None) -> Network:
        self.check_predicts()
        if (self.settings.model == CUSTOM) != (given is not None):
            wanted = "a program's own module. Pass it as `network`" if given is None else self.settings.model
            hint = ""
            if given is None and self.trace is not None:
                hint = " To go without it, run on the CPU, with the libraries of `pip install 'one-embedding[serve]'`."
                if "refused" in self.trace:
                    hint = f" It has no ONNX graph, since {self.trace['refused']}."
            raise ValueError(f"The model of {self.folder} is {wanted}.{hint}")
        return given or MODELS[self.settings.model]

    def make_model(self, row_width: int, network: Network | None, group: Group) -> RankingModel:
        if row_width != sum(column_dims(self.network(network), self.settings.dim)):
            raise DamagedFileError(f"{self.folder} is damaged: its rows are not as wide as its model needs.")
        return RankingModel(self.network(network), self.schema, self.settings, self.task, group).float()


@dataclass(frozen=True)
class FinishedRun:
    """A run's description, tables and dense state, which belong together even if the run is being replaced."""

    run: Run
    snapshot: Snapshot
    dense: dict[str, Any]  # the `weights`, and their `optimizer` state
    totals: Snapshot | None  # for `--rates`
    attachments: Attachments = field(default_factory=dict)

    @property
    def tables(self) -> dict[Path, Snapshot]:
        """By their paths in a run's folder."""
        return {RUN_TABLE: self.snapshot, **({} if self.totals is None else {RUN_RATES: self.totals})}

    @classmethod
    def open(cls, folder: Path) -> "FinishedRun":
        def open_files() -> FinishedRun:
            run = Run.read(current_run(folder))
            if run.results is None:
                raise ValueError(f"{folder} has not finished training. Run its `train` command again with --resume.")
            snapshot = catalog.open_snapshot(run.folder / RUN_TABLE, SNAPSHOT)
            totals = catalog.open_snapshot(run.folder / RUN_RATES, SNAPSHOT) if run.settings.rates else None
            digests = run.attachments.items()
            attachments = {name: open_attachment(run.folder / ATTACHMENTS[name], digest) for name, digest in digests}
            return cls(run, snapshot, load(run.folder / DENSE, map_location="cpu"), totals, attachments)

        return documents.open_one_version(lambda: current_run(folder) / RUN_INDEX, open_files)
