import copy
import sys
import types

import numpy as np
import pytest
import torch

import one_embedding as flow
from one_embedding.kernels import arrays
from tests.support import assert_close

on_gpu = [pytest.mark.cuda, pytest.mark.usefixtures("cuda")]


class TestOnTheGpu:
    pytestmark = on_gpu

    def test_a_model_trains_alike_on_both_devices_and_its_checkpoint_moves(self, tmp_path, rng):
        layers = flow.nn.Sequential(flow.nn.FusedMLP(5, [12], 7), flow.nn.PReLU(), flow.nn.Linear(7, 1))
        models, x = {"cpu": layers, "cuda": copy.deepcopy(layers).cuda()}, flow.randn(40, 5)
        for device, model in models.items():
            optimizer = flow.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)
            for _ in range(3):
                optimizer.zero_grad()
                model(x.to(device)).square().mean().backward()
                optimizer.step()
        flow.save(models["cuda"].state_dict(), tmp_path)
        assert all(value.is_cuda for value in flow.load(tmp_path).values())
        for name, value in flow.load(tmp_path, map_location="cpu").items():
            assert_close(value.numpy(), layers.state_dict()[name].numpy())

    def test_an_optimizers_state_follows_its_parameters(self):
        layer = flow.nn.Linear(1, 1, bias=False)
        optimizer, start = flow.optim.SGD(layer.parameters(), lr=1, momentum=0.5), layer.weight.item()
        for device in ("cpu", "cuda", "cpu"):
            optimizer.zero_grad()
            layer.to(device).weight.sum().backward()
            optimizer.step()
        assert layer.weight.item() == pytest.approx(start - 1 - 1.5 - 1.75)

    def test_gradients_cross_devices_and_operators_do_not(self):
        x = flow.ones(2, requires_grad=True)
        (x.cuda() * 3).sum().backward()
        assert (x.grad.tolist(), x.grad.is_cuda) == ([3, 3], False)
        for mixed in (lambda: x + x.cuda(), lambda: flow.cat([x, x.cuda()]), lambda: x[flow.tensor([0]).cuda()]):
            with pytest.raises(RuntimeError, match="cuda:0"):
                mixed()

    def test_creation_and_random_numbers(self):
        def draws(device):
            flow.cuda.manual_seed(3)
            made = [flow.rand(3, device=device), flow.randperm(5, device=device), flow.arange(1, 4, device=device)]
            made += [
                flow.eye(2, device=device),
                flow.linspace(0, 1, 3, device=device),
                flow.full((2,), 7, device=device),
            ]
            made += [flow.nn.Dropout()(flow.ones(9, device=device)), flow.empty(3, device=device).normal_()]
            assert {tensor.device for tensor in made} == {flow.device(device)}
            return [(tensor.dtype, tensor.tolist()) for tensor in made]

        assert draws("cuda") == draws("cpu")

    def test_pinned_memory(self):
        x = flow.arange(6).reshape(2, 3)
        pinned = x.pin_memory()
        assert (x.is_pinned(), pinned[1].is_pinned(), pinned.pin_memory() is pinned) == (False, True, True)
        assert pinned.to("cuda", non_blocking=True).tolist() == x.tolist()
        assert flow.tensor([1.0], pin_memory=True).is_pinned()

    def test_dlpack_shares_device_memory(self):
        array = arrays.cupy().zeros(2, np.float32)
        back = arrays.cupy().from_dlpack(flow.from_dlpack(array).add_(1))
        back += 1
        assert array.tolist() == [2, 2]

    def test_a_process_has_one_gpu(self):
        flow.cuda.set_device(0)
        assert flow.cuda.get_device_name()
        assert 0 < flow.cuda.mem_get_info()[0] <= flow.cuda.mem_get_info()[1]
        with pytest.raises(RuntimeError, match="uses cuda:0"):
            flow.ones(1, device="cuda:1")


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_dlpack_shares_memory_with_torch(place):
    if place == "cuda" and not (flow.cuda.is_available() and torch.cuda.is_available()):
        pytest.skip("it needs a GPU, and PyTorch built for CUDA")
    theirs = torch.zeros(2, device=place)
    torch.from_dlpack(flow.from_dlpack(theirs).add_(1)).add_(1)
    assert theirs.tolist() == [2, 2]


def failing_cupy(driver):
    def count():
        raise RuntimeError("cudaErrorInsufficientDriver: CUDA driver version is insufficient")

    runtime = types.SimpleNamespace(getDeviceCount=count, driverGetVersion=lambda: driver)
    return types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, r"CuPy is not installed.*pip install 'cupy-cuda13x"),
        (failing_cupy(0), r"no NVIDIA driver.*pip install"),
        (failing_cupy(12040), r"newer CUDA.*pip install 'cupy-cuda12x"),
    ],
)
def test_a_broken_installation_names_its_mend(module, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(arrays, "_library", arrays._library.__wrapped__)
    assert not flow.cuda.is_available()
    with pytest.raises(RuntimeError, match=message):
        flow.ones(1).cuda()
