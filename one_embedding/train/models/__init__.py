"""The trainer's models. Each takes its table, the numbers of dense and sparse columns, and returns logits."""

from .dlrm import DLRM

MODELS = {"dlrm": DLRM}
