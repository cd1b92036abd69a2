"""The settings of a new retrieval run."""

import dataclasses
import math

from ..defaults import filled
from ..optimizers import OPTIMIZERS
from ..options import Settings

_TARGETS_TO_SEE, _MAX_EPOCHS = 100_000_000, 100
_EPOCHS_WITHOUT_VALIDATION = 10
_TARGETS_IN_A_STEP = 1024
_STEPS_IN_AN_EPOCH = 32  # at least, so that a small file still gives enough of them


def with_defaults(settings: Settings, refit: bool) -> Settings:
    """Fill in all that does not follow the data's size."""
    settings = filled(settings, model="sasrec", dim=64, optimizer="adam", history_length=50, negatives=1024)
    if settings.model == "sasrec":
        settings = filled(settings, blocks=1, heads=1)
    if settings.heads and settings.dim and settings.dim % settings.heads:
        raise ValueError(f"--heads {settings.heads} must divide --dim {settings.dim}.")
    return filled(
        dataclasses.replace(settings, refit=refit), lr=OPTIMIZERS[str(settings.optimizer)][1], temperature=0.08,
        init_std=0.02, dropout=0.3, average=settings.schedule is None, schedule="plateau", patience=2, admit_after=1,
        rates=[],
    )  # fmt: skip


def sized(settings: Settings, rows: int, targets: int, has_validation: bool) -> Settings:
    most_epochs = _MAX_EPOCHS if has_validation else _EPOCHS_WITHOUT_VALIDATION
    batch_rows = min(_TARGETS_IN_A_STEP * rows / targets, rows / _STEPS_IN_AN_EPOCH)
    epochs = min(max(_TARGETS_TO_SEE // targets, 1), most_epochs)
    return filled(settings, epochs=epochs, batch_size=2 ** int(math.log2(max(batch_rows, 16))))
