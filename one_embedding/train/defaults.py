"""The settings of a new run: those given, then those inherited, and then the defaults."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from .._options import Inheritance, changes, options_of
from ..data.roles import Roles
from .optimizers import OPTIMIZERS
from .options import Settings
from .run import Run

_ROWS_TO_SEE = 1_000_000  # a small file is repeated until about this many, or until it stops helping
_MAX_EPOCHS = 10


def settings_that_are(inheritance: Inheritance) -> list[str]:
    return [declared.name for declared in options_of(Settings) if declared.inheritance == inheritance]


def inherited(given: Mapping[str, Any], roles: Roles, earlier: Run) -> Settings:
    """Return an earlier run's settings with those that were given. What its data's size decided is left open."""
    fixed = {name: value for name, value in given.items() if name in settings_that_are("fixed")}
    given_roles = {name: value for name, value in vars(roles).items() if value and value != getattr(Roles, name)}
    differences = changes(earlier.settings, dataclasses.replace(earlier.settings, **fixed))
    differences += changes(earlier.roles, dataclasses.replace(earlier.roles, **given_roles))
    if differences:
        raise ValueError(f"--init-from keeps the model and columns of {earlier.folder}: {'; '.join(differences)}.")
    left_open = [name for name in settings_that_are("sized") if earlier.was_sized_by_data(name)]
    return dataclasses.replace(earlier.settings, **{**dict.fromkeys(left_open), **given})


def with_defaults(settings: Settings, rows: int) -> Settings:
    optimizer = settings.optimizer or "adam"
    # Without validation nothing would notice overfitting, which click models do from the second epoch on.
    epochs = min(max(_ROWS_TO_SEE // rows, 1), _MAX_EPOCHS) if settings.valid_rows(rows) else 1
    # Small files need small batches, or an epoch is too few steps to learn from.
    batch_size = min(max(2 ** int(math.log2(max(rows / 256, 1))), 128), 4096)
    return dataclasses.replace(
        settings,
        model=settings.model or "dlrm",
        dim=settings.dim or 16,
        optimizer=optimizer,
        lr=settings.lr or OPTIMIZERS[optimizer][1],
        epochs=settings.epochs or epochs,
        batch_size=settings.batch_size or batch_size,
        admit_after=settings.admit_after or 2,
    )
