"""Each case with one argument spoilt: what PyTorch refuses is refused, with the same type of exception."""

import numpy as np
import pytest
import torch

import one_embedding as flow

from .cases import CASES
from .cases.samples import Fixed
from .test_against_torch import as_tensors, our_forms, torch_form

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def spoilt(value):
    array = value.array if isinstance(value, Fixed) else value
    if isinstance(array, np.ndarray) and array.ndim and array.size:
        yield np.concatenate([array, array, array[..., :1]], -1)
        yield np.stack([array] * 7)
        yield array.real.astype("float32" if array.dtype.kind in "biu" else "int64")
    elif type(value) is int:
        yield from (17, -17)
    elif isinstance(value, dict):
        yield from ({**value, key: bad} for key, item in value.items() for bad in spoilt(item))


def refusal(library, function, sample):
    args = as_tensors(sample, library, [])
    options = args.pop() if isinstance(args[-1], dict) else {}
    try:
        function(*args, **options)
    except Exception as error:
        return error
    return None
