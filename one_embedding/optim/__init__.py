"""Optimizers. All but RMSprop, Adadelta and LAMB update embedding tables as well as dense parameters."""

from . import lr_scheduler
from .algorithms import SGD, Adagrad, Adam, AdamW
from .dense import LAMB, Adadelta, RMSprop
from .optimizer import Optimizer

__all__ = ["LAMB", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
