"""The options of `train`, each declared once. Those of the columns and of text files are in `data`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._options import Option, check_options, each, number, one_of, option, options_of, whole
from ..core import devices
from ..data.reading import Reading
from ..data.roles import Roles
from ..store.limits import MAX_ADMIT_AFTER, MAX_DIM, POLICIES, ROW_DTYPES

STORES = ("device_mem", "cached_host_mem", "cached_ssd")
CUSTOM = "custom"  # a model that the user's program supplies
NEED_THE_TOTAL = (
    "epochs",
    "valid",
    "refit",
    "stop_on",
    "patience",
    "schedule",
    "restart_rows",
)  # so no stream has them
LOSSES = ("logloss", "mse", "huber", "poisson")
MAX_BINS, MAX_HISTORY_LENGTH = 256, 1024
_BY_DATA = "by the data"
_FRACTION = number(lambda value: 0 <= value < 1, "from 0 to below 1")
_POSITIVE = number(lambda value: 0 < value < math.inf, "above 0")
_NOT_NEGATIVE = number(lambda value: 0 <= value < math.inf, "at least 0")


# The registries below import the layers, which `--help` must not wait for.
def _is_a_model(name: str) -> str | None:
    from .models import MODELS, RETRIEVERS

    return None if name == CUSTOM else one_of([*MODELS, *RETRIEVERS])(name)


def _is_an_optimizer(name: str) -> str | None:
    from .optimizers import OPTIMIZERS

    return one_of(OPTIMIZERS)(name)


def _is_a_schedule(name: str) -> str | None:
    from .optimizers import SCHEDULES

    return one_of(SCHEDULES)(name)


@dataclass(frozen=True)
class Settings:
    """What decides a run's model. They are stored in the run, where `defaults.py` has filled in what it decides."""

    model: str | None = option(
        None,
        "dlrm, lr, fm, wide_deep, deepfm, dcn, dcn_v2, xdeepfm, pnn, final_mlp, din or mmoe. To recommend, sasrec or "
        "two_tower.",
        shown_default="dlrm, or with --user sasrec",
        check=_is_a_model,
        inheritance="fixed",
    )
    dim: int | None = option(
        None,
        "The width of an embedding.",
        shown_default="16, or 64 to recommend",
        check=whole(1, MAX_DIM - 1),
        inheritance="fixed",
    )
    hidden: Sequence[int] | None = option(
        None,
        "The sizes of the main MLP's hidden layers.",
        shown_default="by model",
        check=each(whole(1, 65536)),
        inheritance="fixed",
        metavar="400,400",
    )
    batch_norm: bool | None = option(
        None, "Normalise each hidden layer over the batch.", shown_default=_BY_DATA, inheritance="fixed", task="ranking"
    )
    cross_layers: int | None = option(
        None, "For dcn, dcn_v2 and xdeepfm.", shown_default="2", check=whole(1, 64), inheritance="fixed", task="ranking"
    )
    history_length: int | None = option(
        None,
        "How many of a user's latest items the model reads.",
        shown_default="50",
        check=whole(1, MAX_HISTORY_LENGTH),
        inheritance="fixed",
        task="retrieval",
    )
    blocks: int | None = option(
        None,
        "For sasrec: its attention blocks.",
        shown_default="1",
        check=whole(1, 64),
        inheritance="fixed",
        task="retrieval",
    )
    heads: int | None = option(
        None,
        "For sasrec: the heads of each block.",
        shown_default="1",
        check=whole(1, 256),
        inheritance="fixed",
        task="retrieval",
    )
    negatives: int | None = option(
        None,
        "The items drawn in each step, besides the batch's own, to score below its targets.",
        shown_default="1,024",
        check=whole(0, 1 << 16),
        task="retrieval",
    )
    temperature: float | None = option(
        None,
        "The loss divides scores by this. Lower fits the events more closely.",
        shown_default="0.08",
        check=_POSITIVE,
        task="retrieval",
    )
    init_std: float | None = option(
        None, "The deviation of a new row's values.", shown_default=_BY_DATA, check=_POSITIVE, inheritance="fixed"
    )
    dense_bins: int | None = option(
        None,
        "Each numeric column also gets an embedding, by quantile. 0 for none.",
        shown_default=_BY_DATA,
        check=whole(0, MAX_BINS),
        inheritance="fixed",
        task="ranking",
    )
    rates: Sequence[str] | None = option(
        None,
        "Id columns, or all or none. Each value's count and click rate over earlier rows become features.",
        shown_default=_BY_DATA,
        inheritance="fixed",
        metavar="COLUMNS",
        task="ranking",
    )
    loss: Sequence[str] = option(
        ("logloss",),
        "logloss, mse, huber or poisson: one, or one for each label.",
        shown_default="logloss",
        check=each(one_of(LOSSES)),
        inheritance="fixed",
        task="ranking",
    )
    optimizer: str | None = option(
        None,
        "adam, adamw, smart_decay_adam, adagrad, rowwise_adagrad, sgd or ftrl.",
        shown_default="adam",
        check=_is_an_optimizer,
        inheritance="fixed",
    )
    lr: float | None = option(
        None,
        "The learning rate. Under sgd, table rows get 64 times this.",
        shown_default="by optimizer and data",
        check=_POSITIVE,
    )
    precision: str = option(
        "float32",
        "float32 or bfloat16, for the operands of training's matrix products. Weights and scoring stay float32.",
        check=one_of(["float32", "bfloat16"]),
    )
    epochs: int | None = option(
        None,
        "The most passes over the data.",
        shown_default="as many as fit in 30 million rows, from 1 to 100; 1 without validation",
        check=whole(1),
        inheritance="sized",
    )
    batch_size: int | None = option(
        None,
        "The rows in a step, over all ranks.",
        shown_default="128 to 4,096, so that a small file still gives enough steps",
        check=whole(1),
        inheritance="sized",
    )
    seed: int = option(0, "Decides first weights, the shuffle and dropout.", check=whole(0))
    valid: float = option(0.1, "The last fraction of the rows, to validate on. 0 for none.", check=_FRACTION)
    refit: bool = option(
        False, "End with a pass over the validation rows.", shown_default="only if users' last events are held out"
    )
    stop_on: str | None = option(
        None,
        "What validation watches: auc or logloss.",
        shown_default=_BY_DATA,
        check=one_of(["auc", "logloss"]),
        task="ranking",
    )
    patience: int | None = option(
        None, "Stop once validation has not improved for this many epochs.", shown_default="1 or 2", check=whole(1)
    )
    schedule: str | None = option(
        None,
        "Of the rate: constant, linear, cosine or plateau, which takes a tenth after an epoch with no gain.",
        shown_default=_BY_DATA,
        check=_is_a_schedule,
    )
    average: bool | None = option(
        None,
        "Validate and save the mean of the dense weights over the last 100 steps.",
        shown_default="on, unless a schedule is given",
    )
    restart_rows: bool | None = option(
        None,
        "Begin each epoch from the table's first rows, so that repeats train only the dense weights.",
        shown_default=_BY_DATA,
        task="ranking",
    )
    warmup: int = option(0, "The steps over which the rate rises.", check=whole(0), metavar="STEPS")
    weight_decay: float = option(0.0, "For dense weights, and for the rows in a batch.", check=_NOT_NEGATIVE)
    table_l2: float | None = option(
        None,
        "Add half of this times the whole table's squared weights to the loss. Each step then reads every row.",
        shown_default="0",
        check=_NOT_NEGATIVE,
        task="ranking",
    )
    clip_norm: float | None = option(None, "Scale each step's gradient down to this norm.", check=_POSITIVE)
    dropout: float | None = option(None, "The rate in hidden layers.", shown_default=_BY_DATA, check=_FRACTION)
    negative_rate: float = option(
        1.0,
        "The share of negative rows to train on. Predictions stay calibrated.",
        check=number(lambda value: 0 < value <= 1, "above 0, and at most 1"),
        task="ranking",
    )
    admit_after: int | None = option(
        None,
        "A value gets its own row at this occurrence.",
        shown_default="2",
        check=whole(1, MAX_ADMIT_AFTER),
        inheritance="fixed",
        task="ranking",
    )
    max_rows: int | None = option(None, "Evict rows to keep the table within this many.", check=whole(1))
    max_age: int | None = option(
        None, "Evict rows that this many steps have not updated.", check=whole(1), metavar="STEPS"
    )
    eviction_policy: str | None = option(
        None, "Which rows --max-rows takes: lru or lfu.", shown_default="lru", check=one_of(POLICIES)
    )
    row_dtype: str | None = option(
        None, "Of stored weights: float32, float16 or bfloat16.", shown_default="float32", check=one_of(ROW_DTYPES)
    )

    def __post_init__(self) -> None:
        check_options(self)
        if self.table_l2 and (self.max_rows or self.max_age):
            raise ValueError("--table-l2 updates every row in every step, so --max-rows and --max-age cannot work.")

    def valid_rows(self, rows: int) -> int:
        return min(int(rows * self.valid + 1e-6), rows - 1)


@dataclass(frozen=True)
class Machine:
    """Where a run's rows are kept, which changes no result, and where it computes."""

    store: str = option("device_mem", "device_mem, cached_host_mem or cached_ssd.", check=one_of(STORES))
    cache_mb: float = option(
        256, "MiB for the cache of table rows.", check=number(lambda value: 0 < value < math.inf, "a number above 0")
    )
    engine: str = option("log", "For cached_ssd: log or rocksdb.")
    device: str = option("cpu", "cpu, cuda or cuda:N.")

    def __post_init__(self) -> None:
        try:
            devices.move(np.empty(0), self.device)
        except RuntimeError as error:
            raise ValueError(f"--device {self.device}: {error}") from error
        check_options(self)
        if self.engine != "log" and self.store != "cached_ssd":
            raise ValueError("--engine is for --store cached_ssd.")


@dataclass(frozen=True)
class Control:
    """What one command does with its run. A run that starts from it inherits none of this."""

    eval: Sequence[Path] = option((), "Score this once the model is saved. May be repeated.", metavar="DATA")
    valid_data: Sequence[Path] = option(
        (), "Validate on this, in place of the last rows. May be repeated.", metavar="DATA"
    )
    items: Sequence[Path] = option(
        (), "Columns that describe each --item. May be repeated.", metavar="FILE", task="retrieval"
    )
    users: Sequence[Path] = option(
        (), "Columns that describe each --user. May be repeated.", metavar="FILE", task="retrieval"
    )
    overwrite: bool = option(False, "Replace the run at --out, once this one succeeds.")
    resume: bool = option(False, "Go on from the last checkpoint, if there is one.")
    checkpoint_every: int | None = option(
        None,
        "The steps between checkpoints.",
        shown_default="every ten minutes, or for a stream ten seconds",
        check=whole(1),
        metavar="STEPS",
    )
    init_from: Path | None = option(None, "Start from an earlier run's model and settings.", metavar="RUN")
    add_columns: Sequence[str] = option(
        (), "For --init-from: columns to begin to use.", metavar="COLUMNS", task="ranking"
    )
    drop_columns: Sequence[str] = option(
        (), "For --init-from: columns to stop using.", metavar="COLUMNS", task="ranking"
    )
    follow: bool = option(
        False, "Train on the folder's files, and then on each new one, until stopped.", task="ranking"
    )
    publish: Path | None = option(None, "Keep this serving export up to date.", metavar="EXPORT")
    publish_every: float | None = option(
        None,
        "For a stream: the least time between publications.",
        shown_default="1",
        check=_NOT_NEGATIVE,
        metavar="SECONDS",
    )
    bad_rows: Path | None = option(None, "For a stream: add bad rows to this file, and go on.", metavar="FILE")
    max_bad_share: float | None = option(
        None, "For --bad-rows: stop if more of the latest rows are bad.", shown_default="0.01", check=_FRACTION
    )
    tensorboard: Path | None = option(None, "Write the curves for TensorBoard here.", metavar="FOLDER")

    def __post_init__(self) -> None:
        check_options(self)


# By their titles in `--help` and in the manual, where the options of `_TOPICS` are taken out of them.
SECTIONS: dict[str, Any] = {
    "Columns (comma lists)": Roles, "Text files": Reading, "Model": Settings, "Run": Control, "Machine": Machine,
}  # fmt: skip
COMMON = "Common"
_TOPICS = {
    COMMON: "model label ignore eval epochs store resume overwrite init_from",
    "Validation": "valid valid_data refit stop_on patience",
    "Optimizer": "optimizer lr batch_size schedule warmup weight_decay table_l2 clip_norm average precision",
    "Table": "admit_after max_rows max_age eviction_policy row_dtype cache_mb engine",
    "Recommending": "user item items users history_length blocks heads negatives temperature",
    "Streams and publishing": "follow publish publish_every bad_rows max_bad_share",
}


def options_by_topic() -> dict[str, list[tuple[Any, Option]]]:
    """Return every option of `train` once, each with its section, and the common ones first."""
    left = {declared.name: (section, declared) for section in SECTIONS.values() for declared in options_of(section)}
    topics = {title: [left.pop(name) for name in names.split() if name in left] for title, names in _TOPICS.items()}
    rest = {title: [one for one in left.values() if one[0] is section] for title, section in SECTIONS.items()}
    return {COMMON: topics[COMMON], **rest, **topics}
