"""Products with operands in bfloat16, against float64 products of the same rounded operands."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding.data.synthetic_events import synthetic_events
from one_embedding.kernels import backend
from one_embedding.ops.layers.linear import fused_linear
from tests.support import assert_close, assert_equal


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    """The kernel itself then takes the instruction, or its twin."""
    monkeypatch.setattr(backend("cpu"), "has_bfloat16_products", lambda: True)


def rounded(array):
    return array.astype(ml_dtypes.bfloat16).astype(np.float64)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (5, 13, 7), (7, 33, 65), (193, 64, 1), (1001, 367, 130), (12, 1, 200)])
def test_a_layer_rounds_its_operands_and_nothing_else(sizes, relu):
    rows, inputs, outputs = sizes
    x, weight, bias, g = normal(rows, inputs), normal(outputs, inputs) / 7, normal(outputs), normal(rows, outputs) / 3
    leaves = [flow.tensor(array, requires_grad=True) for array in (x, weight, bias)]
    with flow.autocast("cpu"):
        y = fused_linear(*leaves, relu)
    y.backward(flow.tensor(g))
    expected = rounded(x) @ rounded(weight).T + bias
    g = g * (y.numpy() > 0) if relu else g
    assert y.dtype is flow.float32
    assert_close(y.numpy(), expected.clip(0) if relu else expected, rtol=1e-5, atol=2e-5)
    for leaf, gradient in zip(leaves, [rounded(g) @ rounded(weight), rounded(g).T @ rounded(x), g.sum(0)], strict=True):
        assert_close(leaf.grad.numpy(), gradient, rtol=1e-5, atol=5e-5)


def test_the_portable_twin_passes_the_same_test(tmp_path):
    portable = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", __file__, "-k", "rounds_its_operands or special_values"]
    subprocess.run(command, env=os.environ | portable, check=True)


def test_special_values_round_as_numpy_rounds_them():
    bits = [0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7F800000, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0xFF800000]
    values = np.array(bits, np.uint32).view(np.float32)[:, None]
    with flow.autocast("cpu"), np.errstate(invalid="ignore"):
        assert_equal((flow.tensor(values) @ flow.ones(1, 1)).numpy(), rounded(values).astype(np.float32))


def test_it_nests_decorates_and_leaves_other_types_and_devices_alone():
    x, one = flow.tensor([[1.001]]), flow.ones(1, 1)
    assert flow.autocast("cpu", flow.bfloat16)(lambda: (x @ one).item())() == 1
    with flow.autocast("cpu"):
        with flow.autocast("cpu", enabled=False):
            assert (x @ one).item() == x.item()
        assert (x[None] @ one).item() == (x[0] @ one[0]).item() == 1
        assert (x.double() @ one.double()).item() == x.item()
    with flow.autocast("cuda"):
        assert (x @ one).item() == x.item()
    for arguments in (["tpu"], ["cpu", flow.float64]):
        with pytest.raises(ValueError, match="autocast"), flow.autocast(*arguments):
            pass


def test_a_processor_without_the_instructions_says_so_and_runs_float32(monkeypatch, tmp_path):
    x = flow.tensor([[1.001]])
    with pytest.warns(UserWarning, match="no float16"), flow.autocast("cpu", flow.float16):
        assert (x @ flow.ones(1, 1)).item() == x.item()
    monkeypatch.setattr(backend("cpu"), "has_bfloat16_products", lambda: False)
    with pytest.warns(UserWarning, match="no bfloat16"), flow.autocast("cpu"):
        assert (x @ flow.ones(1, 1)).item() == x.item()
    results = train.fit(log(), tmp_path / "run", precision="bfloat16", **SMALL)
    assert any("no bfloat16" in warning for warning in results["warnings"])
    assert results["train_loss"] == train.fit(log(), tmp_path / "wide", **SMALL)["train_loss"]


SMALL = {"hidden": [16], "epochs": 1, "valid": 0, "batch_size": 64}


def log():
    random = np.random.default_rng(0)
    return {"label": random.integers(2, size=500), "user": random.integers(40, size=500), "x": random.random(500)}


def test_training_is_near_float32_and_the_same_on_every_store(tmp_path):
    wide = train.fit(log(), tmp_path / "wide", **SMALL)["train_loss"]
    (narrow,) = {
        train.fit(log(), tmp_path / store, precision="bfloat16", store=store, **SMALL)["train_loss"]
        for store in ("device_mem", "cached_ssd")
    }
    assert 0 < abs(narrow - wide) < 1e-3


def test_a_recommender_trains_near_float32(tmp_path):
    options = {"user": "user", "item": "item", "time": "step", "dim": 8, "epochs": 1}
    wide, narrow = (
        train.fit(synthetic_events(50, 30, 0), tmp_path / precision, precision=precision, **options)["train_loss"]
        for precision in ("float32", "bfloat16")
    )
    assert 0 < abs(narrow - wide) < 0.02
