"""Initializer options, checked and turned into the numbers that the kernel reads."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..kernels import codes
from .errors import OptionError

GENERATOR_VERSION = 1
_LARGEST = float(np.finfo(np.float32).max)
_PARAMETERS = {
    "constant": ("value",),
    "uniform": ("low", "high"),
    "normal": ("mean", "std"),
    "trunc_normal": ("mean", "std", "a", "b"),
}


def checked_initializer(options: Any) -> dict[str, Any]:
    """Return a clean copy of an initializer's options, or raise."""
    kind = options.get("type") if isinstance(options, Mapping) else None
    if not isinstance(kind, str) or kind not in _PARAMETERS:
        raise OptionError(f"{options!r} is not an initializer. Make one with make_uniform_initializer or its kin.")
    clean: dict[str, Any] = {"type": kind}
    for name in _PARAMETERS[kind]:
        value: Any = options.get(name)
        is_number = isinstance(value, Real) and not (isinstance(value, int) and abs(value) > _LARGEST)
        if not is_number or not (abs(float(value)) <= _LARGEST or (name in ("a", "b") and math.isinf(value))):
            raise OptionError(f"A {kind} initializer needs a finite number for {name!r}, but got {value!r}.")
        clean[name] = min(max(float(value), -_LARGEST), _LARGEST)
    describe_initializer(clean)
    return clean


def describe_initializer(options: Mapping[str, Any]) -> np.ndarray:
    if options["type"] == "constant":
        return _uniform(options["value"], options["value"])
    if options["type"] == "uniform":
        return _uniform(options["low"], options["high"])
    return _normal(options["mean"], options["std"], options.get("a", -_LARGEST), options.get("b", _LARGEST))


def _description(kind: int, offset: float, scale: float, lowest: float, highest: float) -> np.ndarray:
    description = np.zeros(codes.INITIALIZER_SIZE)
    places = [codes.KIND, codes.OFFSET, codes.SCALE, codes.LOWEST, codes.HIGHEST]
    description[places] = kind, offset, scale, lowest, highest
    return description


def _uniform(low: float, high: float) -> np.ndarray:
    if low > high:
        raise OptionError(f"A uniform initializer needs low <= high, but got low={low} and high={high}.")
    return _description(codes.UNIFORM, low, high - low, low, high)


def _normal(mean: float, std: float, low: float, high: float) -> np.ndarray:
    if std < 0 or low >= high:
        raise OptionError(f"A normal initializer needs std >= 0 and a < b, but got std={std}, a={low} and b={high}.")
    if std == 0 and low <= mean <= high:
        return _uniform(mean, mean)
    # Probabilities are precise near 0 and not near 1, so a range right of the mean is drawn as its mirror image.
    scale = -std if low > mean else std
    start, end = sorted(
        0.5 * math.erfc((mean - bound) / (scale * math.sqrt(2))) if std else 0.0 for bound in (low, high)
    )
    if end - start < 1e-290:
        raise OptionError(f"A normal with mean={mean} and std={std} has no values between a={low} and b={high}.")
    description = _description(codes.NORMAL, mean, scale, low, high)
    description[[codes.P_START, codes.P_WIDTH]] = start, end - start
    return description
