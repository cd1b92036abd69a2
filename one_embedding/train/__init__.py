"""The trainer: from click logs to a saved model and its scores."""

from .api import evaluate, fit, predict
from .models.features import Features, History, Shape

__all__ = ["Features", "History", "Shape", "evaluate", "fit", "predict"]
