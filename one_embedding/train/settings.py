"""The choices that make a training run."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import nn, optim
from ..core import devices, dtypes
from ..embedding import stores
from ..embedding.modules import Embedding
from ..embedding.optimizers import Ftrl, RowWiseAdagrad, SmartDecayAdam
from ..embedding.tables import MAX_DIM, Options, make_uniform_initializer, whole_number
from ..store.admission import MAX_ADMIT_AFTER
from ..store.eviction import POLICIES
from ..store.rows import ROW_DTYPES
from .click_model import column_dims
from .models import MODELS, Network

# Each optimizer's class and default rate.
OPTIMIZERS: dict[str, tuple[Any, float]] = {
    "adam": (optim.Adam, 0.002),
    "adamw": (optim.AdamW, 0.002),
    "smart_decay_adam": (SmartDecayAdam, 0.001),
    "adagrad": (optim.Adagrad, 0.01),
    "rowwise_adagrad": (RowWiseAdagrad, 0.01),
    "sgd": (optim.SGD, 1.0),
    # With any other first accumulator, Ftrl's first step all but erases the random weights that a deep model needs.
    "ftrl": (functools.partial(Ftrl, initial_accumulator_value=0.0), 0.01),
}
SCHEDULES = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}
STORES = ("device_mem", "cached_host_mem", "cached_ssd")
CUSTOM = "custom"  # a model that the user's program supplies
FIXED = ("model", "dim", "optimizer", "admit_after")  # a run that starts from another cannot change these
SIZED_BY_DATA = ("epochs", "batch_size")  # by default
# The loss is a mean, so a row gets a small share of the gradient. The adaptive optimizers make up for that themselves.
_SGD_ROW_FACTOR = 64
_ROWS_TO_SEE = 1_000_000  # a small file is repeated until about this many, or until it stops helping
_MAX_EPOCHS = 10
_COUNTERS_PER_VALUE, _MAX_COUNTERS_MB = 4, 256


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class Settings:
    """None is a default that depends on the data, or on an earlier run."""

    model: str | None = None
    dim: int | None = None
    optimizer: str | None = None
    lr: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0
    valid: float = 0.1
    patience: int = 2
    schedule: str = "constant"
    warmup: int = 0
    weight_decay: float = 0.0
    dropout: float = 0.0
    negative_rate: float = 1.0
    admit_after: int | None = None
    max_rows: int | None = None
    max_age: int | None = None
    eviction_policy: str | None = None
    row_dtype: str | None = None

    def __post_init__(self) -> None:
        lists: dict[str, Any] = {
            "model": MODELS,
            "optimizer": OPTIMIZERS,
            "schedule": SCHEDULES,
            "eviction_policy": POLICIES,
        }
        for name, choices in {**lists, "row_dtype": ROW_DTYPES}.items():
            if getattr(self, name) not in (None, *choices, *[CUSTOM] * (name == "model")):
                raise ValueError(f"{flag(name)} must be one of {', '.join(choices)}, but got {getattr(self, name)!r}.")
        limits = {"dim": (1, MAX_DIM - 1), "admit_after": (1, MAX_ADMIT_AFTER), "seed": (0,), "warmup": (0,)}
        for name in (*limits, "epochs", "batch_size", "patience", "max_rows", "max_age"):
            if getattr(self, name) is not None:
                whole_number(flag(name), getattr(self, name), *limits.get(name, (1,)))
        for name, sound, wanted in (
            ("lr", self.lr is None or 0 < self.lr < math.inf, "above 0"),
            ("valid", 0 <= self.valid < 1, "from 0 to below 1"),
            ("dropout", 0 <= self.dropout < 1, "from 0 to below 1"),
            ("weight_decay", 0 <= self.weight_decay < math.inf, "at least 0"),
            ("negative_rate", 0 < self.negative_rate <= 1, "above 0, and at most 1"),
        ):
            if not sound:
                raise ValueError(f"{flag(name)} must be {wanted}, but got {getattr(self, name)}.")

    def valid_rows(self, rows: int) -> int:
        return min(int(rows * self.valid + 1e-6), rows - 1)

    def for_rows(self, rows: int) -> Any:
        """Return the settings with every default filled in."""
        optimizer = self.optimizer or "adam"
        return dataclasses.replace(
            self,
            model=self.model or "dlrm",
            dim=self.dim or 16,
            optimizer=optimizer,
            lr=self.lr or OPTIMIZERS[optimizer][1],
            # Without validation nothing would notice overfitting, which click models do from the second epoch on.
            epochs=self.epochs or (min(max(_ROWS_TO_SEE // rows, 1), _MAX_EPOCHS) if self.valid_rows(rows) else 1),
            # Small files need small batches, or an epoch is too few steps to learn from.
            batch_size=self.batch_size or min(max(2 ** int(math.log2(max(rows / 256, 1))), 128), 4096),
            admit_after=self.admit_after or 2,
        )


def changes(before: Any, after: Any) -> list[str]:
    """Describe how two settings, or two sets of roles, differ."""
    pairs = ((name, getattr(before, name), value) for name, value in dataclasses.asdict(after).items())
    as_text = lambda value: ",".join(value) or "unset" if isinstance(value, list | tuple) else str(value)  # noqa: E731
    return [
        f"{flag(name)} was {as_text(old)}, not {as_text(new)}"
        for name, old, new in pairs
        if as_text(old) != as_text(new)
    ]


@dataclass(frozen=True)
class Machine:
    """Where a run's rows are kept, which changes no result, and where it computes."""

    store: str = "device_mem"
    cache_mb: float = 256
    engine: str = "log"
    device: str = "cpu"

    def __post_init__(self) -> None:
        try:
            devices.move(np.empty(0), self.device)
        except RuntimeError as error:
            raise ValueError(f"--device {self.device}: {error}") from error
        if self.store not in STORES:
            raise ValueError(f"--store must be one of {', '.join(STORES)}, but got {self.store!r}.")
        if not 0 < self.cache_mb < math.inf:
            raise ValueError(f"--cache-mb must be a number above 0, but got {self.cache_mb}.")
        if self.engine != "log" and self.store != "cached_ssd":
            raise ValueError("--engine is for --store cached_ssd.")

    def store_options(self, path: Path, capacity: int) -> Options:
        if self.store == "cached_ssd":
            return stores.make_cached_ssd_store_options(self.cache_mb, path, engine=self.engine)
        if self.store == "cached_host_mem":
            return stores.make_cached_host_mem_store_options(self.cache_mb, path, capacity)
        return stores.make_device_mem_store_options(path, capacity)


def make_table(settings: Any, network: Network, store_options: Options, values: int) -> Embedding:
    """Keys are hashed with their column's name, so all columns share one table. It will meet about so many `values`."""
    spread = 0.01 if getattr(network, "uses_weights", False) else 0.05  # a sum of all pairs must start small
    megabytes = min(2 ** math.ceil(math.log2(max(values * _COUNTERS_PER_VALUE / 2**20, 1))), _MAX_COUNTERS_MB)
    return Embedding(
        "ids", column_dims(network, settings.dim), dtypes.float32, dtypes.int64, None, store_options,
        make_uniform_initializer(-spread, spread), seed=settings.seed,
        admit_after=settings.admit_after, admission_mb=megabytes, max_rows=settings.max_rows, max_age=settings.max_age,
        eviction_policy=settings.eviction_policy or "lru", row_dtype=getattr(dtypes, settings.row_dtype or "float32"),
    )  # fmt: skip


def make_optimizer(settings: Any, model: nn.Module) -> optim.Optimizer:
    dense = [parameter for parameter in model.parameters() if parameter._rows is None]
    groups = [{"params": dense}, {"params": [model.embedding.shadow]}]
    return OPTIMIZERS[settings.optimizer][0](groups)


def set_options(optimizer: optim.Optimizer, settings: Any, step: int, done: float) -> None:
    """Set the rates for a step, from 1 on, when a fraction of the run is `done`."""
    rate = settings.lr * SCHEDULES[settings.schedule](done) * min(step / (settings.warmup or 1), 1)
    dense, rows = optimizer.param_groups
    dense.update(lr=rate, weight_decay=settings.weight_decay)
    rows.update(lr=rate * (_SGD_ROW_FACTOR if settings.optimizer == "sgd" else 1), weight_decay=settings.weight_decay)
