"""The trainer: from click logs to a saved model and its scores."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from .api import evaluate, fit, predict, recommend, tune
    from .models.features import Features, History, Shape

__all__ = ["Features", "History", "Shape", "evaluate", "fit", "predict", "recommend", "tune"]


def __getattr__(name: str) -> _typing.Any:
    """Import the trainer on first use, so that `--help` can read `options` without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_importlib.import_module(".models.features" if name[0].isupper() else ".api", __name__), name)


def __dir__() -> list[str]:
    return __all__
