"""The choices that make a training run, and the model that they describe."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import nn, optim
from ..core import devices, dtypes
from ..embedding import stores
from ..embedding.modules import MultiTableEmbedding
from ..embedding.optimizers import Ftrl, SmartDecayAdam
from ..embedding.tables import MAX_DIM, Options, make_uniform_initializer, whole_number
from .models import MODELS

# Each optimizer's class and default rate.
OPTIMIZERS: dict[str, tuple[Any, float]] = {
    "adam": (optim.Adam, 0.002),
    "adamw": (optim.AdamW, 0.002),
    "smart_decay_adam": (SmartDecayAdam, 0.001),
    "adagrad": (optim.Adagrad, 0.01),
    "sgd": (optim.SGD, 1.0),
    # With any other first accumulator, Ftrl's first step all but erases the random weights that a deep model needs.
    "ftrl": (functools.partial(Ftrl, initial_accumulator_value=0.0), 0.01),
}
STORES = ("device_mem", "cached_host_mem", "cached_ssd")
_INITIAL_RANGE = 0.05
# The loss is a mean, so a row gets a small share of the gradient. The adaptive optimizers make up for that themselves.
_SGD_ROW_FACTOR = 64


@dataclass(frozen=True)
class Settings:
    model: str = "dlrm"
    dim: int = 16
    optimizer: str = "adam"
    lr: float | None = None
    epochs: int = 1
    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for option, choices in (("model", MODELS), ("optimizer", OPTIMIZERS)):
            if getattr(self, option) not in choices:
                raise ValueError(f"--{option} must be one of {', '.join(choices)}, but got {getattr(self, option)!r}.")
        whole_number("--dim", self.dim, 1, MAX_DIM)
        whole_number("--epochs", self.epochs, 1)
        whole_number("--seed", self.seed, 0)
        if self.batch_size is not None:
            whole_number("--batch-size", self.batch_size, 1)
        if self.lr is not None and not 0 < self.lr < math.inf:
            raise ValueError(f"--lr must be a number above 0, but got {self.lr}.")


def batch_size_for(rows: float) -> int:
    """Small files need small batches, or one epoch is too few steps to learn from."""
    return min(max(2 ** int(math.log2(max(rows / 256, 1))), 128), 4096)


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


def make_table(settings: Settings, store_options: Options) -> MultiTableEmbedding:
    """Keys are hashed with their column's name, so all columns can share one table."""
    initializer = make_uniform_initializer(-_INITIAL_RANGE, _INITIAL_RANGE)
    return MultiTableEmbedding(
        "ids", settings.dim, dtypes.float32, dtypes.int64, None, store_options, initializer, seed=settings.seed
    )


def make_optimizer(settings: Settings, model: nn.Module) -> optim.Optimizer:
    make, default_rate = OPTIMIZERS[settings.optimizer]
    rate = settings.lr or default_rate
    dense = [parameter for parameter in model.parameters() if parameter._rows is None]
    tables = [parameter for parameter in model.parameters() if parameter._rows is not None]
    row_rate = rate * _SGD_ROW_FACTOR if settings.optimizer == "sgd" else rate
    return make([{"params": dense}, {"params": tables, "lr": row_rate}], lr=rate)
