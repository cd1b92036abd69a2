"""Every module against PyTorch's: state, results and gradients, in training and in evaluation."""

import copy
import inspect
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import one_embedding as flow
from tests.ops.cases.samples import Fixed, fraction, index, positive, real
from tests.ops.test_against_torch import as_tensors, assert_same, changed, gradients, to_array
from tests.support import golden

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OWN_TESTS = [Path(__file__).with_name(f"test_{name}.py") for name in ("module", "layers", "image", "attention")]
OWN_TESTS += [Path(__file__).parents[1] / f"compat/test_{name}.py" for name in ("more_names", "oneflow_behaviour")]


class Layer(NamedTuple):
    name: str
    options: dict
    inputs: list


def by_rank(name, options, ranks=(1, 2, 3)):
    return [Layer(name.format(rank), options, [real(2, 4, *(6, 5, 4)[:rank])]) for rank in ranks]


def recurrent(name, states):
    def state(*shape):
        return (real(*shape, 4), real(*shape, 4)) if states == 2 else real(*shape, 4)

    sizes = {"input_size": 3, "hidden_size": 4}
    return [
        Layer(name, sizes, [real(5, 2, 3)]),
        Layer(name, {**sizes, "bias": False}, [real(5, 3), state(1)]),
        Layer(
            name, {**sizes, "num_layers": 2, "batch_first": True, "bidirectional": True}, [real(2, 5, 3), state(4, 2)]
        ),
        Layer(f"{name}Cell", sizes, [real(2, 3), state(2)]),
        Layer(f"{name}Cell", {**sizes, "bias": False}, [real(3)]),
    ]


ACTIVATIONS = {
    "CELU": {"alpha": 0.5}, "ELU": {"alpha": 0.5}, "GELU": {"approximate": "tanh"}, "GLU": {"dim": 0},
    "Hardshrink": {"lambd": 0.2}, "Hardsigmoid": {}, "Hardswish": {}, "Hardtanh": {"min_val": -0.2, "max_val": 0.3},
    "LeakyReLU": {"negative_slope": 0.2}, "LogSigmoid": {}, "LogSoftmax": {"dim": 0}, "Mish": {}, "ReLU": {},
    "PReLU": {"num_parameters": 3, "init": 0.1}, "ReLU6": {}, "SELU": {}, "SiLU": {}, "Sigmoid": {}, "Softsign": {},
    "Softmax": {"dim": 2}, "Softplus": {"beta": 2, "threshold": 1}, "Softshrink": {"lambd": 0.2}, "Tanh": {},
    "Identity": {}, "Flatten": {"start_dim": 0, "end_dim": 1}, "Dropout": {"p": 1.0},
}  # fmt: skip
CHANNELS = {"in_channels": 4, "out_channels": 6, "kernel_size": 3}
LOG_PROBS = torch.tensor(real(7, 2, 4)).log_softmax(2).numpy()
LAYERS = [
    *(Layer(name, options, [3 * real(2, 3, 4)]) for name, options in ACTIVATIONS.items()),
    *(Layer(name, {}, [3 * real(2, 3, 4)]) for name, options in ACTIVATIONS.items() if options and name != "Dropout"),
    Layer("Threshold", {"threshold": 0.1, "value": 5.0}, [real(9)]),
    Layer("Linear", {"in_features": 4, "out_features": 2}, [real(2, 3, 4)]),
    Layer("Linear", {"in_features": 4, "out_features": 2, "bias": False}, [real(4)]),
    *by_rank("Conv{}d", CHANNELS),
    *by_rank("Conv{}d", {**CHANNELS, "stride": 2, "padding": 2, "dilation": 2, "groups": 2, "bias": False}),
    *(
        layer
        for mode in ("reflect", "replicate", "circular")
        for layer in by_rank("Conv{}d", {**CHANNELS, "kernel_size": 2, "padding": "same", "padding_mode": mode})
    ),
    *by_rank("ConvTranspose{}d", {**CHANNELS, "stride": 2, "padding": 1, "output_padding": 1, "groups": 2}),
    *by_rank("ConvTranspose{}d", {**CHANNELS, "dilation": 2, "bias": False}),
    Layer("Unfold", {"kernel_size": (2, 3), "dilation": 2, "padding": 1, "stride": 3}, [real(2, 2, 6, 7)]),
    Layer("Fold", {"output_size": (4, 4), "kernel_size": 2, "padding": 1, "stride": 2}, [real(2, 8, 9)]),
    *by_rank("MaxPool{}d", {"kernel_size": 2}),
    *by_rank("MaxPool{}d", {"kernel_size": 2, "stride": 3, "padding": 1, "dilation": 2, "return_indices": True}),
    *by_rank("MaxPool{}d", {"kernel_size": 3, "stride": 2, "ceil_mode": True}),
    *by_rank("AvgPool{}d", {"kernel_size": 2}),
    *by_rank(
        "AvgPool{}d", {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True, "count_include_pad": False}
    ),
    *by_rank("AvgPool{}d", {"kernel_size": 2, "divisor_override": 3}, (2, 3)),
    *by_rank("AdaptiveAvgPool{}d", {"output_size": 3}),
    *by_rank("ConstantPad{}d", {"padding": 1, "value": 2.5}),
    *by_rank("ZeroPad{}d", {"padding": (1, 0, 2, -1)}, [2]),
    *by_rank("ReflectionPad{}d", {"padding": 2}, (1, 2)),
    *by_rank("ReplicationPad{}d", {"padding": 2}, (1, 2)),
    *(
        layer
        for options in ({}, {"affine": False, "momentum": None, "eps": 0.1}, {"track_running_stats": False})
        for layer in by_rank("BatchNorm{}d", {"num_features": 4, **options})
    ),
    Layer("BatchNorm1d", {"num_features": 3, "momentum": 0.5}, [real(5, 3)]),
    *by_rank("InstanceNorm{}d", {"num_features": 4}),
    *by_rank("InstanceNorm{}d", {"num_features": 4, "affine": True, "track_running_stats": True, "momentum": 0.3}),
    Layer("GroupNorm", {"num_groups": 2, "num_channels": 4, "eps": 0.1}, [real(2, 4, 3)]),
    Layer("GroupNorm", {"num_groups": 1, "num_channels": 4, "affine": False}, [real(2, 4)]),
    Layer("LayerNorm", {"normalized_shape": 4}, [real(2, 3, 4)]),
    Layer("LayerNorm", {"normalized_shape": (3, 4), "eps": 0.1, "elementwise_affine": False}, [real(2, 3, 4)]),
    Layer("LayerNorm", {"normalized_shape": 4, "bias": False}, [real(2, 4)]),
    Layer("RMSNorm", {"normalized_shape": 4}, [real(2, 3, 4)]),
    Layer("RMSNorm", {"normalized_shape": (3, 4), "eps": 0.1, "elementwise_affine": False}, [real(2, 3, 4)]),
    *recurrent("RNN", 1),
    *recurrent("GRU", 1),
    *recurrent("LSTM", 2),
    Layer("RNN", {"input_size": 3, "hidden_size": 4, "nonlinearity": "relu"}, [real(5, 2, 3)]),
    Layer("RNNCell", {"input_size": 3, "hidden_size": 4, "nonlinearity": "relu"}, [real(2, 3)]),
    Layer("GRU", {"input_size": 3, "hidden_size": 4, "num_layers": 2, "dropout": 1.0}, [real(5, 2, 3)]),
    Layer("LSTM", {"input_size": 3, "hidden_size": 4, "num_layers": 2, "proj_size": 2}, [real(5, 2, 3)]),
    *(
        Layer("Embedding", {"num_embeddings": 4, "embedding_dim": 3, **options}, [index(4, 2, 5)])
        for options in ({}, {"padding_idx": -1, "scale_grad_by_freq": True}, {"max_norm": 0.5, "norm_type": 1})
    ),
    Layer("Upsample", {"size": (3, 7), "mode": "bicubic", "align_corners": True}, [real(2, 2, 4, 5)]),
    *by_rank("Upsample", {"scale_factor": 2}),
    *by_rank("UpsamplingNearest{}d", {"size": (3, 7)}, [2]),
    *by_rank("UpsamplingBilinear{}d", {"scale_factor": 1.5}, [2]),
    *by_rank("PixelShuffle", {"upscale_factor": 2}, [2]),
    Layer("CosineSimilarity", {}, [real(2, 5), real(2, 5)]),
    # Below `eps`, PyTorch's gradient is not the derivative of its result.
    Layer("CosineSimilarity", {"dim": 0, "eps": 0.9}, [Fixed(real(2, 5)), Fixed(real(2, 5))]),
    *(
        Layer(name, {**options, **way}, inputs)
        for way in ({}, {"reduction": "sum"}, {"reduction": "none"})
        for name, options, inputs in [
            ("L1Loss", {}, [real(2, 3), real(2, 3)]),
            ("MSELoss", {}, [real(2, 3), real(2, 3)]),
            ("SmoothL1Loss", {"beta": 0.7}, [real(2, 3), real(2, 3)]),
            ("HuberLoss", {"delta": 0.7}, [real(2, 3), real(2, 3)]),
            ("KLDivLoss", {"log_target": True}, [real(2, 3), real(2, 3)]),
            ("BCELoss", {"weight": Fixed(positive(3))}, [fraction(2, 3), fraction(2, 3)]),
            (
                "BCEWithLogitsLoss",
                {"weight": Fixed(positive(3)), "pos_weight": Fixed(positive(3))},
                [real(2, 3), fraction(2, 3)],
            ),
            ("NLLLoss", {"weight": Fixed(positive(3)), "ignore_index": 1}, [real(9, 3), index(3, 9)]),
            (
                "CrossEntropyLoss",
                {"weight": Fixed(positive(3)), "ignore_index": 1, "label_smoothing": 0.1},
                [real(9, 3), index(3, 9)],
            ),
            ("MarginRankingLoss", {"margin": 0.3}, [real(9), real(9), np.sign(real(9))]),
            ("TripletMarginLoss", {"margin": 2, "p": 3, "swap": True}, [real(5, 3), real(5, 3), real(5, 3)]),
            ("CTCLoss", {"blank": 3, "zero_infinity": True}, [LOG_PROBS, np.array([[0, 1], [2, 2]]), (7, 2), (2, 2)]),
        ]
    ),
]


def pair_of(layer, device):
    """Make both modules, with the same random state."""
    ours, theirs = (getattr(lib.nn, layer.name)(**as_tensors(layer.options, lib, [])) for lib in (flow, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for parameter in theirs.parameters():
        parameter.data.copy_(torch.tensor(real(*parameter.shape)) / 2)
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    return ours.to(device), theirs


def observe(library, module, inputs):
    leaves = []
    result = module(*as_tensors(inputs, library, leaves))
    outputs = torch.utils._pytree.tree_leaves(result)
    wanted = [leaf for leaf in leaves if leaf.requires_grad] + list(module.parameters())
    seen = [*outputs, *gradients(library, outputs, wanted, False), *module.state_dict().values()]
    if type(module).__name__ in ("RNN", "GRU", "LSTM"):  # these have no functions, whose cases would check this
        seen += gradients(library, gradients(library, outputs, wanted, True), wanted, False)
    return [to_array(value).copy() for value in seen]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)
def test_matches_torch(layer, device):
    ours, theirs = pair_of(layer, device)
    for training in (True, True, False):
        found, expected = (
            observe(library, module.train(training), layer.inputs)
            for library, module in ((flow, ours), (torch, theirs))
        )
        assert_same(found, expected, 1e-4, f"{ours}, training={training}")


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)
def test_matches_torch_on_other_layouts_and_sizes(layer, device):
    pair = pair_of(layer, device)
    for change in (
        lambda x: x.copy(order="F"),
        lambda x: np.broadcast_to(x[..., :1], x.shape) if x.dtype.kind == "f" and "Norm" not in layer.name else x,
        lambda x: x[:0],
        lambda x: x[0, ...],
        lambda x: np.array(x.flat[0]),
    ):
        (ours, theirs), inputs = copy.deepcopy(pair), changed(layer.inputs, change)
        try:
            expected = observe(torch, theirs, inputs)
        except (RuntimeError, ValueError, IndexError, AssertionError):
            continue
        assert_same(observe(flow, ours, inputs), expected, 1e-4, f"{ours} on {inputs}")


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer.name != "Embedding"], ids=lambda one: one.name)
def test_fresh_parameters_have_the_range_of_torchs(layer):
    def ranges(library):
        made = [getattr(library.nn, layer.name)(**as_tensors(layer.options, library, [])) for _ in range(100)]
        values = zip(*(map(to_array, module.state_dict().values()) for module in made), strict=True)
        return [(np.min(value), np.max(value)) for value in values]

    flow.manual_seed(0), torch.manual_seed(0)
    np.testing.assert_allclose(ranges(flow), ranges(torch), rtol=0.1)


def test_every_public_module_has_a_case():
    modules = {
        name
        for space in (flow.nn, flow.nn.image)
        for name in space.__all__
        if inspect.isclass(value := getattr(space, name)) and issubclass(value, flow.nn.Module)
    }
    in_golden = {case["op"].rpartition(".")[2] for case in golden("ops.json")["cases"]}
    called = set(re.findall(r"(?:nn|image)\.(\w+)[()]", "".join(path.read_text() for path in OWN_TESTS)))
    assert modules - {layer.name for layer in LAYERS} - in_golden - called == set()
