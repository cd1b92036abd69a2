"""The settings of a new run: those given, then those inherited, and then the defaults, which follow the data."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._options import Inheritance, changes, options_of
from ..data.chunks import DataError, folded
from ..data.examples import Examples
from ..data.roles import Roles
from ..data.schema import Schema
from .column_changes import LISTS_OF_COLUMNS, roles_about, roles_after
from .models import MODELS
from .optimizers import OPTIMIZERS
from .options import CUSTOM, Control, Settings
from .run import Run

_ROWS_TO_SEE = 30_000_000  # data is repeated until about this many, or until that stops helping
_MAX_EPOCHS = 100
_MANY_VALUES = 1000
_STEPS_TO_LEARN_ROWS = 200  # in an epoch. With fewer, the rows themselves need repeats
_FEW_STEPS = 100  # in an epoch. With fewer, an epoch without a gain may be chance


def _repeated_values(examples: Examples) -> int:
    counts = np.unique(np.concatenate([examples.ids.reshape(-1), examples.bags.keys]), return_counts=True)[1]
    return max(int((counts > 1).sum()), 1)


@dataclass(frozen=True)
class Facts:
    """What the defaults know of the data."""

    rows: int  # to train on
    has_validation: bool
    values: float  # about how many distinct ids occur more than once

    @classmethod
    def of(cls, sample: Examples, rows: int, has_validation: bool) -> "Facts":
        """Values are taken to go on growing as they do in the sample: by a power of the rows (Heaps' law)."""
        values = _repeated_values(sample)
        power = min(math.log2(values / _repeated_values(sample[: len(sample) // 2])), 1)
        return cls(rows, has_validation, values * (rows / len(sample)) ** power)

    @property
    def epochs(self) -> int:
        """Without validation nothing would notice overfitting, which click models do from the second epoch on."""
        return min(max(_ROWS_TO_SEE // self.rows, 1), _MAX_EPOCHS) if self.has_validation else 1


def settings_that_are(inheritance: Inheritance) -> list[str]:
    return [declared.name for declared in options_of(Settings) if declared.inheritance == inheritance]


def chosen_by_default(given: Settings, settings: Settings) -> list[str]:
    return [name for name, value in vars(given).items() if value is None and getattr(settings, name) is not None]


def rated_columns(names: Sequence[str], schema: Schema) -> list[str]:
    """Return the columns that `--rates` names, in the schema's order and spelling."""
    possible = [name for name in schema.ids if name not in schema.features]
    spellings = {folded(name): name for name in possible} | {name: name for name in possible}
    if list(names) in (["all"], ["none"]) and names[0] not in possible:
        return possible if names[0] == "all" else []
    found = {name: spellings.get(name) or spellings.get(folded(name)) for name in names}
    if wrong := [name for name, column in found.items() if column is None]:
        raise DataError(
            f"--rates takes columns of single ids that have rows of their own, and {wrong[0]!r} is not one. "
            f"Choose among: {', '.join([*possible, 'all', 'none'])}."
        )
    return [name for name in possible if name in found.values()]


def inherited(given: Mapping[str, Any], roles: Roles, earlier: Run, control: Control) -> Settings:
    """Return an earlier run's settings with those that were given. What its data's size decided is left open."""
    if "rates" in given:
        given = {**given, "rates": rated_columns(given["rates"], earlier.schema)}
    fixed = {name: value for name, value in given.items() if name in settings_that_are("fixed")}
    kept_roles, others = (
        roles_after(earlier.roles, roles, control),
        roles_about(roles, control.drop_columns, are_wanted=False),
    )
    given_roles = {name: value for name, value in vars(others).items() if value and value != getattr(Roles, name)}
    for name in LISTS_OF_COLUMNS:  # some of them may be named again
        if set(given_roles.get(name, ())) <= set(getattr(kept_roles, name)):
            given_roles.pop(name, None)
    differences = changes(earlier.settings, dataclasses.replace(earlier.settings, **fixed))
    differences += changes(kept_roles, dataclasses.replace(kept_roles, **given_roles))
    if differences:
        raise ValueError(f"--init-from keeps the model and columns of {earlier.folder}: {'; '.join(differences)}.")
    left_open = [name for name in settings_that_are("sized") if earlier.was_sized_by_data(name)]
    return dataclasses.replace(earlier.settings, **{**dict.fromkeys(left_open), **given})


def filled(settings: Settings, **defaults: Any) -> Settings:
    return dataclasses.replace(settings, **{n: value for n, value in defaults.items() if getattr(settings, n) is None})


def _sees_values_often(settings: Settings, facts: Facts) -> bool:
    """Say whether embeddings can learn all that rates would tell, and more."""
    has_time = (settings.epochs or facts.epochs) >= 3 and facts.rows >= 20_000
    return has_time and facts.rows / facts.values >= 10


def sized(settings: Settings, facts: Facts) -> Settings:
    # Small files need small batches, or an epoch is too few steps to learn from. Normalising needs larger ones.
    steps = 32 if settings.batch_norm else 256
    batch_size = min(max(2 ** int(math.log2(max(facts.rows / steps, 1))), 128), 4096)
    return filled(settings, epochs=facts.epochs, batch_size=batch_size)


def _for_pairs(settings: Settings) -> Settings:
    """The recipe that learns, over many epochs, which values go together. Normalising amplifies its tiny first rows."""
    settings = filled(settings, batch_norm=True)
    if not settings.batch_norm:
        return settings
    rate = OPTIMIZERS[str(settings.optimizer)][1]
    stop_on = "auc" if set(settings.loss) == {"logloss"} else None
    return filled(settings, init_std=0.0001, dropout=0.2, lr=rate / 2, schedule="plateau", patience=2, stop_on=stop_on)


def with_defaults(settings: Settings, schema: Schema, facts: Facts) -> Settings:
    settings = filled(settings, model="dlrm", dim=16, optimizer="adam", admit_after=2, table_l2=0.0)
    settings = filled(settings, average=settings.schedule is None and settings.model != CUSTOM)
    has_mlp = hasattr(MODELS.get(str(settings.model)), "hidden")
    if settings.model == CUSTOM:
        settings = filled(settings, rates=[], dense_bins=0)
    elif _sees_values_often(settings, facts):
        settings = filled(settings, rates=[])
        if facts.values >= _MANY_VALUES and has_mlp:
            settings = _for_pairs(settings)
        settings = filled(settings, init_std=0.05)  # no row is so rare that it keeps its first noise
    if settings.model == "dlrm":  # bins and rates widen its inputs, and its class has the sizes of earlier runs
        settings = filled(settings, hidden=[256, 128])
    settings = filled(
        settings, lr=OPTIMIZERS[str(settings.optimizer)][1], schedule="constant", dropout=0.0, batch_norm=False,
        init_std=0.01, dense_bins=16, rates=["all"],
    )  # fmt: skip
    settings = sized(dataclasses.replace(settings, rates=rated_columns(settings.rates or [], schema)), facts)
    steps = facts.rows / (settings.batch_size or 1)
    overfits_rows = facts.has_validation and not _sees_values_often(settings, facts) and steps >= _STEPS_TO_LEARN_ROWS
    settings = filled(settings, restart_rows=bool(overfits_rows and settings.rates and has_mlp))
    is_smooth = settings.average and settings.schedule == "constant" and steps >= _FEW_STEPS
    settings = filled(settings, patience=1 if is_smooth and not settings.restart_rows else 2)
    return settings
