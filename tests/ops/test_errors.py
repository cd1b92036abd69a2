"""Each case with one argument spoilt: what PyTorch refuses is refused, with the same type of exception."""

import re

import numpy as np
import pytest
import torch

import one_embedding as flow

from .cases import CASES
from .cases.samples import Fixed
from .test_against_torch import as_tensors, our_forms, torch_form

# By operator and position.
DIFFERENT = {
    ("linear", 2), ("ormqr", 0), ("ormqr", 2), ("trapz", 1),  # here a broadcast, or fewer reflections
    ("ctc_loss", 1),  # here a single sample's targets may be padded too
    ("narrow_copy", 1), ("index_fill", 2), ("affine_grid", 0),  # PyTorch raises another type than for their siblings
}  # fmt: skip
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def spoilt(value):
    """Yield bad values, each with whether it is only of another dtype, which many operators here convert."""
    array = value.array if isinstance(value, Fixed) else value
    if isinstance(array, np.ndarray) and array.ndim and array.size:
        yield np.concatenate([array, array, array[..., :1]], -1), False
        yield np.stack([array] * 7), False
        yield (
            np.nan_to_num(array.real, posinf=9, neginf=-9).astype("float32" if array.dtype.kind in "biu" else "int64"),
            True,
        )
    elif type(value) is int:
        yield from ((17, False), (-17, False))
    elif isinstance(value, dict):
        yield from (({**value, key: bad}, kind) for key, item in value.items() for bad, kind in spoilt(item))


def refusal(library, function, sample):
    args = as_tensors(sample, library, [])
    options = args.pop() if isinstance(args[-1], dict) else {}
    try:
        function(*args, **options)
    except Exception as error:
        return error
    return None


@pytest.mark.parametrize("case", [case for case in CASES if not case.reference], ids=lambda case: case.name)
def test_bad_arguments_raise_torchs_exceptions(case):
    for sample in case.samples[:: len(case.samples) // 3 + 1]:
        ours = our_forms(case.name, sample)[0]
        for position, value in enumerate(sample):
            for bad, is_dtype in spoilt(value):
                arguments = [*sample[:position], bad, *sample[position + 1 :]]
                expected, found = refusal(torch, torch_form(case), arguments), refusal(flow, ours, arguments)
                if found is not None:
                    assert re.match(r"\w+: ", str(found)), found
                if expected is None or (case.name, position) in DIFFERENT:
                    continue
                if found is not None or not (is_dtype or isinstance(expected, NotImplementedError)):
                    kind = RuntimeError if isinstance(expected, RuntimeError) else type(expected)
                    assert isinstance(found, kind), f"{expected!r} on {arguments}"
