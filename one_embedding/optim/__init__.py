"""Optimizers. All but RMSprop and LAMB update embedding tables as well as dense parameters."""

from . import lr_scheduler
from .algorithms import SGD, Adagrad, Adam, AdamW
from .dense import LAMB, RMSprop
from .optimizer import Optimizer

__all__ = ["LAMB", "SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
