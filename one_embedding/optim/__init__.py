"""Optimizers. They update embedding tables as well as dense parameters."""

from .algorithms import SGD, Adagrad, Adam, AdamW
from .optimizer import Optimizer

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Optimizer"]
