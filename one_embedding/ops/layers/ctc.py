"""Connectionist temporal classification."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core import devices, dtypes
from ...core.base import TensorBase, wrap
from ...core.grad_mode import is_grad_enabled
from ...core.recording import Operand, record
from ...kernels.arrays import Array, namespace
from ..boundary import ShapeError, op
from ..common import check_ndim, checked, constant, float_only, integers_only, widened, xp_of
from ..gathering import pick, place_at
from ..shape import atleast_2d
from .loss import reduced

if TYPE_CHECKING:
    from ..._tensor import Tensor


__all__ = ["ctc_greedy_decoder", "ctc_loss"]


def _lengths(name: str, lengths: Any, batch: int, most: float) -> np.ndarray:
    values = np.reshape(checked(lengths).numpy() if isinstance(lengths, TensorBase) else lengths, -1)
    if (
        len(values) != batch
        or (len(values) and values.dtype.kind not in "iu")
        or not ((values >= 0) & (values <= most)).all()
    ):
        raise ShapeError(f"{name} must be {batch} integers from 0 to {most}, but got {values}.")
    return values.astype(np.int64)


def _states(targets: Tensor, lengths: np.ndarray, blank: int, classes: int) -> np.ndarray:
    """Return each sample's labels, with a blank before, between and after them."""
    if targets.is_floating_point() and targets.equal(targets.floor()):
        targets = targets.long()
    labels, present = integers_only("targets", targets).numpy(), np.arange(lengths.max(initial=0)) < lengths[:, None]
    if labels.ndim == 1 and len(labels) != lengths.sum():
        raise ShapeError(f"target_lengths add up to {lengths.sum()}, but there are {len(labels)} targets.")
    if labels.ndim == 2 and len(labels) != len(lengths):
        raise ShapeError(f"expected targets for {len(lengths)} samples, but got the shape {labels.shape}.")
    states = np.full((len(lengths), 2 * present.shape[1] + 1), blank)
    states[:, 1::2][present] = labels if labels.ndim == 1 else labels[:, : present.shape[1]][present]
    if not ((states >= 0) & (states < classes)).all():
        raise ShapeError(f"the targets and the blank must be among the {classes} classes.")
    return states


def _paths(emissions: Array, skips: Array, steps: Array) -> Array:
    """Return the log-probability of all paths that reach each state, before the first step and after each."""
    xp, (_, batch, states) = namespace(emissions), emissions.shape
    reached = xp.full((len(emissions) + 1, batch, states + 2), -np.inf, emissions.dtype)
    reached[0, :, 2] = 0
    for step in range(len(emissions)):
        before = reached[step]
        arriving = xp.logaddexp(xp.logaddexp(before[:, 2:], before[:, 1:-1]), xp.where(skips, before[:, :-2], -np.inf))
        reached[step + 1, :, 2:] = xp.where(step < steps[:, None], arriving + emissions[step], before[:, 2:])
    return reached[:, :, 2:]


@op
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return minus the log-probability of all alignments of `(time, batch, classes)` with padded or joined targets.

    As in PyTorch and OneFlow, the gradient is that by the scores before `log_softmax`.
    """
    check_ndim(float_only(log_probs), 2, 3)
    x = widened(log_probs if log_probs.ndim == 3 else log_probs[:, None])
    xp, (time, batch, classes), source = xp_of(x), x.shape, Operand(x)
    check_ndim(targets, 1, 2)
    targets = targets if log_probs.ndim == 3 else atleast_2d(targets)
    steps = _lengths("input_lengths", input_lengths, batch, time)
    lengths = _lengths("target_lengths", target_lengths, batch, targets.shape[-1])
    states, samples = _states(targets, lengths, blank, classes), np.arange(batch)[:, None]

    def walk(times: np.ndarray, labels: np.ndarray) -> tuple[Array, Array]:
        places = devices.move((times * batch + samples) * classes + labels, x.device)
        skips = devices.move(labels != np.roll(labels, 2, 1), x.device)
        return _paths(
            source.array.reshape(-1).take(places).astype(np.float64), skips, devices.move(steps, x.device)
        ), places

    times = np.arange(time)[:, None, None]
    forwards, places = walk(times, states)
    mirrored = 2 * lengths[:, None] - np.arange(states.shape[1])  # each state's distance from its sample's last
    ends = devices.move((mirrored == 0) | (mirrored == 1), x.device)
    losses = -wrap(xp.where(ends, forwards[-1], -np.inf)).logsumexp(1)
    dropped = losses.isinf() & zero_infinity

    def rule(g: Tensor) -> Tensor:
        if is_grad_enabled():
            raise RuntimeError("ctc_loss has no second derivative.")
        back_times, back_states = (steps[:, None] - 1 - times).clip(0), mirrored.clip(0)
        backwards = walk(back_times, states[samples, back_states])[0][1:]
        backwards = backwards.reshape(-1).take(
            devices.move((back_times * batch + samples) * states.shape[1] + back_states, x.device)
        )
        emissions = pick(source.saved, places)
        visits = (wrap(forwards[1:]) + wrap(backwards) - emissions + losses[:, None]).exp()
        visits = visits.masked_fill(constant(mirrored < 0, g, dtypes.bool) | (emissions == -math.inf), 0)
        unused = constant(times >= steps[:, None], g, dtypes.bool) | dropped[:, None]
        return ((source.saved.exp() - place_at(visits, places, source.array.shape)) * g[:, None]).masked_fill(unused, 0)

    result = record("ctc_loss", losses.masked_fill(dropped, 0).to(x.dtype)._array, (source, rule))
    result = result / constant(lengths.clip(1), x) if reduction == "mean" else result
    return reduced(result if log_probs.ndim == 3 else result[0], reduction, log_probs)


@op
def ctc_greedy_decoder(log_probs: Tensor, input_lengths: Any, merge_repeated: bool = True) -> tuple[Tensor, Tensor]:
    """Take each step's best class of `(time, batch, classes)`, of which the last is the blank.

    Returns the labels as `(batch, time)`, padded with zeros, and minus each path's log-probability as `(batch, 1)`.
    """
    check_ndim(float_only(log_probs), 3)
    (time, batch, classes), (best, labels) = log_probs.shape, log_probs.detach().permute(1, 0, 2).max(2)
    is_read = np.arange(time) < _lengths("input_lengths", input_lengths, batch, time)[:, None]
    path = labels.numpy()
    is_kept = is_read & (path != classes - 1)
    if merge_repeated:
        is_kept[:, 1:] &= path[:, 1:] != path[:, :-1]
    decoded = np.zeros((batch, time), np.int64)
    decoded[np.arange(time) < is_kept.sum(1)[:, None]] = path[is_kept]
    costs = -best.masked_fill(constant(~is_read, best, dtypes.bool), 0).sum(1, keepdim=True)
    return constant(decoded, best, dtypes.int64), costs
