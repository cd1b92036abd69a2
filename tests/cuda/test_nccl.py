import numpy as np
import pytest

from one_embedding.kernels.arrays import cupy
from one_embedding.transport.group import ALONE
from one_embedding.transport.nccl import Nccl


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8"])
def test_one_gpu_talks_to_itself(dtype, cuda):
    """A machine with a single GPU can check this much of the real library."""
    link, sent, received = Nccl(ALONE), cupy().arange(100, dtype=dtype), cupy().zeros(100, dtype)
    link.exchange({0: sent}, {0: received})
    link.all_reduce(received, "SUM"), link.all_reduce(received, "MAX")
    np.testing.assert_array_equal(received.get(), np.arange(100))
