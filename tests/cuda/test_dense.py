"""The fused layers, dropout and the dense optimizer on a GPU: their results, and how much work they queue."""

import copy

import numpy as np
import pytest

import one_embedding as flow
from benchmarks import dlrm
from benchmarks.workload import Tables
from one_embedding import nn
from one_embedding.nn import functional
from tests.cuda.emulation import stand_in, streams
from tests.support import assert_close

pytestmark = pytest.mark.cuda


@pytest.fixture
def counted():
    """Run on the stand-in even if there is a GPU, in the mode that users get."""
    with stand_in.installed():
        yield
        flow.cuda.synchronize()


def test_an_eager_dlrm_step_with_dropout_queues_little(counted, monkeypatch, tmp_path):
    monkeypatch.setattr(dlrm, "BATCH", 16)
    monkeypatch.setattr(dlrm, "TABLES", Tables(20))
    assert not flow.are_deterministic_algorithms_enabled()
    model, step, _ = dlrm.our_trainer(flow.make_device_mem_store_options(str(tmp_path), 5000), "cuda", dropout=0.1)
    with model.embedding:
        counts = []
        for batch in dlrm.our_batches(5, "cuda"):
            with streams.counting() as queued, streams.counting(streams.waits_by_thread) as waits:
                step(batch)
            counts.append((queued, waits))
    for queued, waits in counts[2:]:
        assert queued.total() <= 55, queued
        assert waits.total() == 0


def test_a_step_is_one_launch_and_a_new_rate_one_copy(counted):
    model = nn.FusedMLP(3, [4, 5], 1).cuda()
    first, *others = model.parameters()
    optimizer = flow.optim.Adam([{"params": [first], "weight_decay": 0.1}, {"params": others}])
    model(flow.ones(2, 3).cuda()).sum().backward()
    optimizer.step()
    with streams.counting() as queued:
        optimizer.step()
    assert queued == {"update_parameters": 1}
    for group in optimizer.param_groups:
        group["lr"] *= 0.987
    with streams.counting() as queued:
        optimizer.step()
    assert (queued["update_parameters"], queued.total()) == (1, 2)


def test_dropout_is_one_launch_each_way(counted):
    x, gradient = flow.ones(5, 3).cuda().requires_grad_(), flow.ones(5, 3).cuda()
    with streams.counting() as queued:
        functional.dropout(x).backward(gradient)
    assert queued == {"dropout": 2}


@pytest.mark.usefixtures("cuda", "rng")
class TestAgainstTheCpu:
    @pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "int32"])
    def test_masks_are_the_same(self, dtype):
        def dropped(device, shape):
            flow.manual_seed(1)
            x = flow.ones(shape, dtype=getattr(flow, dtype), device=device)
            results = [functional.dropout(x, 0.3), functional.dropout(x.t(), 0.9), functional.dropout(x[1:], 1.0)]
            if x.dtype in (flow.float32, flow.float64):
                results += [functional.alpha_dropout(x, 0.2, True), functional.feature_alpha_dropout(x, 0.2, True)]
            return [(result.dtype, result.tolist()) for result in results]

        for shape in ((7, 9), (12, 100), (0, 3)):
            assert dropped("cuda", shape) == dropped("cpu", shape)

    @pytest.mark.parametrize("dtype", [flow.float32, flow.float64], ids=str)
    @pytest.mark.parametrize("rows", [1, 70, 2100])  # the last has several slabs at every width
    def test_an_mlp_with_dropout_and_its_loss(self, rows, dtype):
        layers = nn.FusedMLP(3, [36, 35, 4] if rows < 1000 else [36], 1, None, 0.1, True).to(dtype)
        layers._dropout_rates[:-1] = [0.3] * len(layers.hidden_features)
        x, labels = flow.randn(rows, 3, dtype=dtype), flow.rand(rows, 1, dtype=dtype)

        def results(device):
            model = copy.deepcopy(layers).to(device)
            flow.manual_seed(1)
            loss = functional.binary_cross_entropy_with_logits(model(x.to(device)), labels.to(device))
            (3 * loss).backward()
            return [loss.numpy(), *(parameter.grad.numpy() for parameter in model.parameters())]

        for found, again, expected in zip(results("cuda"), results("cuda"), results("cpu"), strict=True):
            assert_close(found, expected)
            assert np.array_equal(found, again)

    def test_many_unlike_parameters_keep_count_of_their_steps(self):
        sizes = [0, 1, 2500, 0, 0, 1024, *range(1, 32), 0]
        starts = [flow.randn(size) for size in sizes] + [flow.randn(3, dtype=flow.float64), flow.randn(3, 2)]

        def trained(device):
            parameters = [nn.Parameter(start.to(device).clone()) for start in starts]
            parameters[-1].data = parameters[-1].data.t()
            groups = [{"params": parameters[:3], "lr": 0.3}, {"params": parameters[3:5], "amsgrad": True}]
            optimizer = flow.optim.Adam([*groups, {"params": parameters[5:]}], lr=0.1)
            for step in range(6):
                for parameter in parameters:
                    parameter.grad = None if step == 1 else parameter.detach().sin()
                optimizer.step()
                if step == 2:
                    saved = copy.deepcopy(optimizer.state_dict())
                if step == 4:
                    optimizer.load_state_dict(saved)
            step = optimizer.state_dict()["state"]["step"]
            assert (type(step), step) == (int, 4)
            return [parameter.numpy() for parameter in parameters]

        for found, expected in zip(trained("cuda"), trained("cpu"), strict=True):
            assert_close(found, expected)


def test_parameters_over_the_same_memory_each_take_their_step(device):
    first = nn.Parameter(flow.zeros(3000, device=device))
    second = nn.Parameter(flow.zeros(3000, device=device))
    second.data = first.data
    (first + 2 * second).sum().backward()
    flow.optim.SGD([first, second], lr=1).step()
    assert (first == -3).all()
