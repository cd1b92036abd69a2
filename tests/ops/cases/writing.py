"""Operators that overwrite their first argument, and have no other form."""

import numpy as np

from .samples import Case, Fixed, mask, real, waves, whole

_TARGETS = [real(2, 3), real(), real(0, 3), whole(4), mask(3), real(3, dtype="float16"), waves(2)]

CASES = [
    Case("zero_", [[target] for target in _TARGETS]),
    Case(
        "fill_",
        [[target, value] for target in _TARGETS for value in (2, -1.5, True)]
        + [[real(2, 3), real()], [real(3), real(dtype="float64")], [whole(2), 2**63 - 1]],
    ),
    Case(
        "copy_",
        [[real(2, 3), source] for source in (real(2, 3), real(3), real(2, 1), real(), whole(3), mask(3), real(3, 2).T)]
        + [[target, Fixed(3 * real(3))] for target in (whole(3), mask(3))]
        + [[real(3), real(3, dtype="float64")], [waves(3), real(3)], [whole(1), np.array([2**63 - 1])]],
    ),
    # None grows, since PyTorch leaves new elements as it finds them.
    Case("resize_", [[Fixed(real(2, 3)), *sizes] for sizes in ([3, 2], [(2, 2)], [0], [()], [2, 3])], varied=False),
    Case("resize_as_", [[whole(2, 3), whole(*shape)] for shape in [(3, 2), (4,), (), (0, 2)]], varied=False),
]
