"""Helpers for training."""

from ...ops.clipping import clip_grad_norm_, clip_grad_value_
from . import rnn
from .weight_normalisation import remove_weight_norm, weight_norm

__all__ = ["clip_grad_norm_", "clip_grad_value_", "remove_weight_norm", "rnn", "weight_norm"]
