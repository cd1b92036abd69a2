"""OneFlow's rarer names: against PyTorch where it has them, and otherwise against worked values."""

import numpy as np
import pytest
import torch

import one_embedding as flow
from one_embedding import nn, train
from one_embedding.nn import functional
from tests.support import assert_close, assert_equal, floats, ids

IMAGES = np.random.default_rng(0).normal(size=(2, 3, 4, 6, 4)).astype(np.float32)
LIKE_PYTORCH = {
    "logaddexp": lambda lib, x: lib.logaddexp(x * 100, x[0]),
    "cross": lambda lib, x: lib.linalg.cross(x[..., :3], x[..., 1:]),
    "tril_": lambda lib, x: (x * 1).tril_(-1),
    "triu_": lambda lib, x: (x * 1).triu_(1),
    "distance": lambda lib, x: lib.nn.PairwiseDistance(3, keepdim=True)(x[0], x[1]),
    "logspace": lambda lib, x: lib.logspace(-1, 2, 4, 3.0) * x,
    "hann": lambda lib, x: (lib.hann_window(4) + lib.hann_window(4, False) + lib.hann_window(1)) * x,
    "eye_": lambda lib, x: lib.nn.init.eye_(lib.empty(6, 4)) * x,
    "upsample": lambda lib, x: (functional.upsample if lib is flow else torch.nn.Upsample)(scale_factor=2)(x),
    "synced": lambda lib, x: (nn.SyncBatchNorm(3) if lib is flow else torch.nn.BatchNorm3d(3))(x),
    "log_prob": lambda lib, x: lib.distributions.Categorical(logits=x).log_prob(lib.tensor([1, 0, 3, 2, 2, 0])),
    "entropy": lambda lib, x: lib.distributions.Categorical(x.abs()).entropy(),
}


def pooled(lib, x):
    layers = lib.nn.AdaptiveMaxPool1d(2, True), lib.nn.AdaptiveMaxPool2d(2, True), lib.nn.AdaptiveMaxPool3d(2, True)
    for rank, layer in enumerate(layers, 1):
        own = x[(..., *[0] * (3 - rank))]
        largest, places = layer(own)
        yield largest * places + getattr(flow if lib is flow else torch.nn.functional, f"adaptive_avg_pool{rank}d")(
            own, 2
        )


def unpooled(lib, x):
    for rank, layer in enumerate([lib.nn.MaxUnpool1d(2), lib.nn.MaxUnpool2d(2), lib.nn.MaxUnpool3d(2)], 1):
        yield layer(*getattr(lib.nn, f"MaxPool{rank}d")(2, return_indices=True)(x[(..., *[0] * (3 - rank))]))


LIKE_PYTORCH["pooled"] = lambda lib, x: lib.cat([y.flatten() for y in pooled(lib, x)])
LIKE_PYTORCH["unpooled"] = lambda lib, x: lib.cat([y.flatten() for y in unpooled(lib, x)])


@pytest.mark.parametrize("name", LIKE_PYTORCH)
def test_values_and_gradients_are_pytorchs(name):
    results = []
    for library in (flow, torch):
        x = library.tensor(IMAGES, requires_grad=True)
        y = LIKE_PYTORCH[name](library, x)
        y.sin().sum().backward()
        results.append((y.detach().numpy(), x.grad.numpy()))
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, rtol=1e-4, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize("options", [{}, {"lr": 0.5, "rho": 0.7, "weight_decay": 0.1, "maximize": True}], ids=str)
def test_adadelta_is_pytorchs(options):
    results = []
    for library in (flow, torch):
        x = library.tensor(IMAGES, requires_grad=True)
        optimizer = library.optim.Adadelta([x], **options)
        for _ in range(4):
            optimizer.zero_grad()
            x.sin().sum().backward()
            optimizer.step()
        results.append(x.detach().numpy() - IMAGES)
    assert_close(*results, atol=1e-6)


def test_coordinates_and_ranges(device):
    x = floats([[1, 2, 3], [4, 5, 6], [7, 8, 9]]).requires_grad_()
    assert flow.gather_nd(x, ids([[0], [2]])).tolist() == [[1, 2, 3], [7, 8, 9]]
    assert flow.gather_nd(x, ids([[0, 2], [2, 1]])).tolist() == [3, 8] and flow.gather_nd(x, ids([1, 1])).item() == 5
    assert flow.batch_gather(x, ids([[2], [0], [1]])).tolist() == [[3], [4], [8]]
    assert flow.batch_gather(x, ids([1])).tolist() == [[4, 5, 6]]
    assert flow.slice(x, [(None, None, 2), (1, 3, None)]).tolist() == [[2, 3], [8, 9]]
    updated = flow.tensor_scatter_nd_update(x, ids([[0, 0], [1, 2]]), floats([0, 0]))
    updated.sum().backward()
    assert updated.tolist() == (x * x.grad).tolist() == [[0, 2, 3], [4, 5, 0], [7, 8, 9]]
    y = floats([1, 1, 1, 1])
    assert flow.slice_update(y, floats([2, 3]), [[1, 4, 2]]).tolist() == y.tolist() == [1, 2, 1, 3]
    for mistake in (lambda: flow.gather_nd(x, ids([0, 0, 0])), lambda: flow.slice(x, [(0, 1)])):
        with pytest.raises(ValueError):
            mistake()


def test_slice_update_writes_in_place_in_training_too():
    weight, update = floats([1, 1, 1]).requires_grad_(), floats([5]).requires_grad_()
    hidden = weight * 2
    flow.slice_update(hidden, update, [(1, 2, 1)])
    hidden.sum().backward()
    assert (hidden.tolist(), weight.grad.tolist(), update.grad.tolist()) == ([2, 5, 2], [2, 0, 2], [1])


def test_import_star_leaves_pythons_slice_alone():
    exec("from one_embedding import *", names := {})
    assert "slice" not in names and "slice_update" in names


def test_unique(device):
    values, inverse, counts = ids([[3, 1], [3, -2]]).unique(return_inverse=True, return_counts=True)
    assert (values.tolist(), inverse.tolist(), counts.tolist()) == ([-2, 1, 3], [[2, 1], [2, 0]], [1, 1, 2])
    assert inverse.dtype is counts.dtype is flow.int32 and flow.unique(floats([])).shape == (0,)


def test_small_functions():
    x = floats([[1, -2]])
    assert flow.broadcast_shapes((2, 1), 3, (4, 1, 1)) == flow.Size([4, 2, 3])
    assert flow.new_ones(x, (1,), flow.int8).dtype is flow.int8 and flow.new_ones(x).tolist() == [[1, 1]]
    for function in (flow.quick_gelu, nn.QuickGELU()):
        assert_close(function(x).numpy(), x.numpy() / (1 + np.exp(-1.702 * x.numpy())))
    assert flow._C.bias_add(flow.zeros(1, 2, 2), x[0]).tolist() == [[[1, 1], [-2, -2]]]
    mlp = nn.FusedMLP(2, [3], 2, skip_final_activation=True)
    assert flow._C.fused_mlp(x, [mlp.weight_0, mlp.weight_1], [mlp.bias_0, mlp.bias_1], True).equal(mlp(x))
    assert isinstance(3, nn.common_types._size_2_t.__args__[0])
    optimizer = flow.optim.SGD(mlp.parameters(), lr=1)
    assert flow.optim.lr_scheduler.WarmUpLR(optimizer, 0.25).get_last_lr() == [0.25]


def test_draws_have_their_distributions():
    flow.manual_seed(0)
    chances = floats([0.1, 0.6, 0.3])
    assert_close(flow.empty(9000, 3).bernoulli_(chances).mean(0).numpy(), chances.numpy(), atol=0.02)
    assert abs(flow.empty(9000, dtype=flow.int64).bernoulli_(0.2).sum().item() - 1800) < 150
    drawn = flow.distributions.Categorical(flow.stack([chances, chances.flip(0) * 5])).sample((9000,))
    assert_close(functional.one_hot(drawn).float().mean(0).numpy(), [[0.1, 0.6, 0.3], [0.3, 0.6, 0.1]], atol=0.02)
    logits = chances.log().expand(9000, 3).clone().requires_grad_()
    hard = functional.gumbel_softmax(logits, 0.5, hard=True)
    hard[:, 0].sum().backward()
    assert_close(hard.mean(0).numpy(), chances.numpy(), atol=0.02)
    assert set(hard.flatten().tolist()) == {0, 1} and logits.grad.mean(0).sign().tolist() == [1, -1, -1]
    with pytest.raises(NotImplementedError):
        flow.distributions.Distribution().sample()


@pytest.mark.parametrize(
    ("rank", "layer"), [(1, nn.Dropout1d(0.2, inplace=True)), (2, nn.Dropout2d(0.2)), (3, nn.Dropout3d(0.2))]
)
def test_channel_dropout_drops_whole_channels(rank, layer):
    x = flow.ones(40, 50, *[2] * rank)
    for y in (getattr(functional, f"dropout{rank}d")(x, 0.2), layer.train()(x.clone())):
        channels = y.flatten(2)
        assert (
            channels.amax(2).equal(channels.amin(2)) and y.max() == 1.25 and abs((y == 0).float().mean() - 0.2) < 0.04
        )
    assert layer.eval()(x) is x


def test_greedy_decoding():
    paths = ids([[1, 1, 2, 1, 0], [2, 0, 0, 1, 1]])  # 2 is the blank
    log_probs = functional.one_hot(paths.T).float() * 4 - 5
    decoded, costs = functional.ctc_greedy_decoder(log_probs, ids([5, 4]))
    assert (decoded.tolist(), costs.tolist()) == ([[1, 1, 0, 0, 0], [0, 1, 0, 0, 0]], [[5], [4]])
    assert functional.ctc_greedy_decoder(log_probs, [5, 4], False)[0].tolist() == [[1, 1, 1, 0, 0], [0, 0, 1, 0, 0]]


def test_the_default_dtype_reaches_new_tensors_and_not_the_trainer(tmp_path):
    log = {"label": [0, 1] * 50, "user": [1, 2] * 50, "x": [0.5, 0.25] * 50}
    expected = train.fit(log, tmp_path / "narrow", epochs=1)["valid_auc"]
    try:
        flow.set_default_tensor_type(flow.DoubleTensor)
        made = (
            flow.tensor([0.1]),
            flow.Tensor(1),
            flow.ones(1),
            flow.randn(1),
            flow.arange(2) / 2,
            nn.Linear(1, 1).weight,
        )
        assert {x.dtype for x in made} == {flow.get_default_dtype()} == {flow.float64} and made[0].item() == 0.1
        assert train.fit(log, tmp_path / "wide", epochs=1)["valid_auc"] == expected
        assert flow.load_model(tmp_path / "wide").predict(log).dtype == np.float32
        with pytest.raises(TypeError):
            flow.set_default_dtype(flow.int32)
    finally:
        flow.set_default_dtype(flow.float32)


def test_tensors_share_memory_with_pytorchs():
    theirs = torch.zeros(2, requires_grad=True)
    ours = flow.utils.tensor.from_torch(theirs).add_(1)
    flow.utils.tensor.to_torch(ours).add_(1)
    assert theirs.tolist() == ours.tolist() == [2, 2]


def test_global_mode_and_nested_conversions():
    view, place = flow.utils.global_view, flow.placement("cpu", [0])
    with view.global_mode(True, place, flow.sbp.split(0)):
        assert view.current_global_mode().placement == place
        assert all(x.sbp == (flow.sbp.split(0),) for x in (flow.ones(2), flow.tensor([1]), flow.randn(2, device="cpu")))
        with view.global_mode(False):
            assert flow.ones(1).is_local
    assert not view.current_global_mode().is_enabled
    with pytest.warns(UserWarning, match="not tensors"):
        nested = view.to_global({"a": [flow.ones(1)], "b": 3}, place, lambda whole, x: flow.sbp.broadcast)
    assert nested["a"][0].is_global and nested["b"] == 3 and view.to_local(nested)["a"][0].is_local


def test_a_gpu_describes_itself(cuda):
    properties = flow.cuda.get_device_properties()
    assert (properties.name, properties.total_memory) == (flow.cuda.get_device_name(), flow.cuda.mem_get_info()[1])
    assert flow.cuda.get_device_capability(0) == (properties.major, properties.minor) > (5, 0)


def test_raw_readers_go_round_their_files_in_step(tmp_path):
    numbers = np.arange(22)
    for name, part in {"a": numbers[:7], "b": numbers[7:], "pairs": np.repeat(numbers, 2).astype(np.float32)}.items():
        part.tofile(tmp_path / name)
    files = [tmp_path / "a", tmp_path / "b"]
    in_order = nn.RawReader(files, (), flow.int64, 5, random_shuffle=False)
    assert_equal(flow.cat([in_order() for _ in range(6)]).numpy(), np.arange(30) % 22)
    labels = nn.RawReader(files, (1,), flow.int64, 11, shuffle_block_size=3, random_seed=1)
    pairs = nn.RawReader([tmp_path / "pairs"], (2,), flow.float32, 11, shuffle_block_size=3, random_seed=1)
    rounds = flow.cat([labels() for _ in range(4)])
    assert flow.cat([pairs() for _ in range(4)]).equal(rounds.float().expand(44, 2))
    first, second = rounds.reshape(2, 22).tolist()
    assert first != second and sorted(first) == sorted(second) == numbers.tolist()
    with pytest.raises(ValueError, match="no whole number"):
        nn.RawReader(files, (2,), flow.int64, 1)
