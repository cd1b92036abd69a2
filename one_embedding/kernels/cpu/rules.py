"""The optimizers' arithmetic, on one vector of weights. Dense parameters and table rows share it."""

from typing import Any, NamedTuple

from .. import codes
from ..arrays import Array
from .jit import helper
from .lanes import copy_sign, load, magnitude, power, sqrt, store, where_less

_LEAST = 2.0**-149  # float32's least positive number: a divisor below it is zero


class Coefficients(NamedTuple):
    rate: float
    gradient_scale: float
    weight_decay: float
    shrink: float
    keep1: float
    take1: float
    keep2: float
    take2: float
    second_moment_scale: float
    epsilon: float
    nesterov: bool
    catch_up: float
    exponent: float
    lambda1: float
    lambda2: float


@helper
def coefficients(rule: int, settings: Array, step: int, steps_idle: int) -> Coefficients:
    """Work out what all elements share. `steps_idle` counts the steps that a row missed, for SmartDecayAdam."""
    rate = settings[codes.RATE] / (1 + (step - 1) * settings[codes.RATE_DECAY])
    shrink = rate * settings[codes.DECOUPLED_DECAY]
    beta1, beta2 = settings[codes.BETA1], settings[codes.BETA2]
    keep1, keep2, catch_up, second_moment_scale = beta1, beta2, 0.0, 1.0
    take1 = 1 - (settings[codes.DAMPENING] if rule == codes.MOMENTUM else beta1)
    if rule == codes.SMART_DECAY_ADAM:
        missed = beta1**steps_idle
        keep1, keep2, catch_up = beta1 * missed, beta2 * beta2**steps_idle, beta1 * (1 - missed) / (1 - beta1)
    elif settings[codes.BIAS_CORRECTION] != 0:
        rate /= 1 - beta1 ** float(step)
        second_moment_scale = 1 / (1 - beta2 ** float(step))
    return Coefficients(
        rate, settings[codes.GRADIENT_SCALE], settings[codes.WEIGHT_DECAY], shrink, keep1, take1, keep2, 1 - beta2,
        second_moment_scale, settings[codes.EPSILON], settings[codes.NESTEROV] != 0, catch_up, settings[codes.POWER],
        settings[codes.LAMBDA1], settings[codes.LAMBDA2],
    )  # fmt: skip


@helper
def _raised(base: Any, exponent: float) -> Any:
    return sqrt(base) if exponent == 0.5 else power(base, exponent)


@helper
def _quotient(top: Any, divisor: Any) -> Any:
    """The square of a tiny gradient is zero. A rule with no epsilon then leaves the weight where it is."""
    return where_less(divisor, _LEAST, 0.0, top / divisor)


@helper
def apply_rule(
    rule: int, c: Coefficients, g: Any, weights: Array, at: int, state: Array, first: int, stride: int, count: int
) -> Any:
    """Update `count` weights from flat offset `at`, whose state fields lie `stride` apart from offset `first`.

    Returns zeros, with NaN in any lane whose weight or state is no longer finite.
    """
    w = load(weights, at, count)
    g = g * c.gradient_scale + w * c.weight_decay
    second = first + stride
    written = g
    if rule == codes.SGD:
        w -= c.rate * g
    elif rule == codes.MOMENTUM:
        written = m = c.keep1 * load(state, first, count) + c.take1 * g
        store(state, first, count, m)
        w -= c.rate * (g + c.keep1 * m if c.nesterov else m)
    elif rule == codes.ADAGRAD:
        written = squares = load(state, first, count) + g * g
        store(state, first, count, squares)
        w -= where_less(0.0, magnitude(g), _quotient(c.rate * g, sqrt(squares) + c.epsilon), g)
    elif rule == codes.FTRL:
        if c.rate > 0:  # the rule divides by the rate, and a warm-up may start from zero
            before = load(state, first, count)
            squares = before + g * g
            root = _raised(squares, c.exponent)
            earlier, divisor = load(state, second, count), (c.epsilon + root) / c.rate + c.lambda2
            z = earlier + g - (root - _raised(before, c.exponent)) / c.rate * w
            store(state, first, count, squares)
            # Gradients whose squares were lost stay out of z, where they would add up to one huge step.
            store(state, second, count, where_less(divisor, _LEAST, earlier, z))
            written = squares * 0.0 + z
            solved = where_less(divisor, _LEAST, w, (copy_sign(c.lambda1, z) - z) / divisor)
            w = where_less(c.lambda1, magnitude(z), solved, z * 0.0 + 0.0)
    else:
        before = load(state, first, count)
        m = c.keep1 * before + c.take1 * g
        written = v = c.keep2 * load(state, second, count) + c.take2 * g * g
        store(state, first, count, m)
        store(state, second, count, v)
        if rule == codes.AMSGRAD:
            largest = load(state, second + stride, count)
            v = where_less(v, largest, largest, v)
            store(state, second + stride, count, v)
        m += c.catch_up * before
        change = _quotient(c.rate * m, sqrt(v * c.second_moment_scale) + c.epsilon)
        w -= where_less(0.0, magnitude(m), change, m) + c.shrink * w
    store(weights, at, count, w)
    return w * 0.0 + written * 0.0
