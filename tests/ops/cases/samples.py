"""What cases are made of. A sample is a list of arguments, in which arrays stand for tensors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_random = np.random.default_rng(0)
SHAPES = [(), (0,), (5,), (2, 3), (2, 1, 4)]
DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]


@dataclass
class Case:
    name: str
    samples: list
    reference: Callable | None = None  # where PyTorch spells it otherwise
    twice_differentiable: bool = True
    then: Callable = lambda result: result  # drops what may rightly differ, such as the sign of a singular vector
    varied: bool = True  # whether its values may be repeated, and its shapes emptied


def real(*shape, dtype="float32"):
    return np.asarray(_random.standard_normal(shape)).astype(dtype)


def positive(*shape, dtype="float32"):
    return np.asarray(_random.uniform(0.5, 3, shape)).astype(dtype)


def whole(*shape, low=-4, high=5, dtype="int64"):
    return np.asarray(_random.integers(low, high, shape)).astype(dtype)


def mask(*shape):
    return whole(*shape, low=0, high=2, dtype="bool")


def ties(*shape):
    return whole(*shape, low=-1, high=2, dtype="float32")


def singles(make=real, integers=True):
    samples = [[make(*shape)] for shape in SHAPES] + [[make(3, 4).T], [make(3, dtype="float64")]]
    return samples + [[make(3, dtype="float16")]] + [[whole(4, low=1)], [whole(4, low=1, dtype="int32")]] * integers


def pairs(make=real, numbers=True):
    shapes = [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (3,)), ((3,), ()), ((), ()), ((0, 3), (3,))]
    samples = [[make(*left), make(*right)] for left, right in shapes] + [[make(3, 2).T, make(2, 3)]]
    for left in DTYPES[1:]:
        for right in DTYPES[1:]:
            samples.append([positive(3).round().clip(1).astype(left), positive(3).round().clip(1).astype(right)])
            samples.append([positive(3).round().clip(1).astype(left), np.array(2, right)])
    return samples + [[make(4), 2], [make(4), 1.5], [whole(4, low=1), 2], [whole(4, low=1), 1.5]] * numbers


def reductions(make=real):
    options = [{}, {"dim": 0}, {"dim": -1, "keepdim": True}, {"dim": (0, 2)}, {"dim": [1, 2], "keepdim": True}]
    return [[make(2, 3, 4), option] for option in options] + [[make(4, 3).T, {"dim": 1}], [make(5).astype("float64")]]


def picks():
    return [[ties(3, 4)], [ties(3, 4), 1], [ties(3, 4), 0, True], [whole(2, 3, 4), -1], [real()]]


class Fixed:
    """An array argument that gets no gradient, because PyTorch refuses one."""

    def __init__(self, array):
        self.array = array

    def __repr__(self):
        return repr(self.array)


def waves(*shape, dtype="complex64"):
    return np.asarray(real(*shape) + 1j * real(*shape)).astype(dtype)


def double(*shape):
    return real(*shape, dtype="float64")


def fraction(*shape, dtype="float32"):
    return np.asarray(_random.uniform(0.1, 0.9, shape)).astype(dtype)


def index(size, *shape):
    return whole(*shape, low=0, high=size)


def each(names, samples, *args, **options):
    return [Case(name, samples, *args, **options) for name in names.split()]
