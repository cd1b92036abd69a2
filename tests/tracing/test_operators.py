"""A trace computes what its function does, at sizes that it was not recorded at."""

import json

import numpy as np
import pytest

import one_embedding as flow
from one_embedding import nn
from one_embedding.tracing.graph import WEIGHT, Axis, Graph, NotTraceable
from one_embedding.tracing.operators import MAPPINGS
from one_embedding.tracing.runtime import Port, serialized, session_of
from one_embedding.tracing.trace import trace

F, ROWS, LENGTH = nn.functional, Axis("x", 0), Axis("x", 1)
W = flow.tensor(np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32))
ENCODER = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2).eval()


def in_place(x):
    y = x * 2
    y += 1
    return F.relu(y.mul_(x), inplace=True) + y


def attention(x):
    heads = (x @ W).reshape(len(x), -1, 2, 2).transpose(1, 2)
    mixed = (heads @ heads.mT / 2**0.5).masked_fill(heads[..., :1] > 1, -1e9).softmax(-1) @ heads
    return F.layer_norm(mixed.permute(0, 2, 1, 3).flatten(2) + x, (4,), W[0], W[1]).sum(1) / x.shape[1]


UNARY = [
    "abs", "neg", "sign", "floor", "ceil", "round", "reciprocal", "exp", "sin", "cos", "tanh", "erf", "sigmoid",
    "square", "clone", "contiguous", "detach",
]  # fmt: skip
ACTIVATIONS = [
    "relu", "relu6", "selu", "softsign", "hardswish", "hardsigmoid", "silu", "mish", "logsigmoid", "leaky_relu", "elu",
    "softplus", "gelu",
]  # fmt: skip
REDUCTIONS = [
    "sum", "mean", "prod", "amax", "amin", "logsumexp", "argmax", "argmin", "cumsum", "softmax", "log_softmax", "var",
    "std",
]  # fmt: skip
BINARY = ["add", "sub", "mul", "div", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge"]
LOGICAL = [f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")]
FUNCTIONS = {
    **{name: lambda x, name=name: getattr(x, name)() for name in UNARY},
    **{name: lambda x, name=name: getattr(x.abs(), name)() for name in ("sqrt", "rsqrt", "log", "log1p")},
    **{name: getattr(F, name) for name in ACTIVATIONS},
    **{name: lambda x, name=name: getattr(x, name)(-1) for name in REDUCTIONS},
    **{name: lambda x, name=name: getattr(flow, name)(x.round(), W[0].round()) for name in BINARY},
    **{name: lambda x, name=name: getattr(flow, name)(~(x > 0), flow.logical_not(x.abs() < 1)) for name in LOGICAL},
    "numbers": lambda x: (1 - x) / 3 + 2**x + x**2 + flow.add(x, x, alpha=3) + (x > 0) * 2 + (x.long() > 0.5),
    "options": lambda x: F.gelu(x, "tanh") + F.softplus(x, 2, 1) + F.leaky_relu(x, 0.3) + F.hardtanh(x, -0.5, 2),
    "choosing": lambda x: flow.where(x > 0, x, 0.5) + x.clamp(-1, 0.5) + x.clamp_min(0) + x.max(W[0]),
    "casts": lambda x: x.double().exp().float() + flow.cast(x, flow.int32) + x.bool(),
    "extremes": lambda x: x.max(1).values + x.min(1)[1] + x.max(),
    "shapes": lambda x: x.view(len(x) * x.size(1), 4).unflatten(1, (2, 2)).unsqueeze(0).squeeze(0).flatten(1).t(),
    "expanding": lambda x: x[:, :1].expand_as(x) + W[0].repeat(len(x), 1, 1) + W[1].broadcast_to(x.shape),
    "creating": lambda x: x.new_zeros(len(x), 1, 1) + flow.ones_like(x) + flow.zeros(len(x), 1, 4) + flow.eye(4)[1],
    "positions": lambda x: x * flow.arange(x.shape[1])[:, None] + flow.arange(4) + W.tril().sum(0),
    "joining": lambda x: flow.cat([flow.stack(x.unbind(2)[:2], 2), *x.chunk(2, 2), x[..., :0]], -1),
    "indexing": lambda x: x[:, -1, None, 1::2] + x[..., [3, 0]][:, 0, None] + x[:, :, flow.tensor([1, 2])],
    "gathering": lambda x: x.gather(2, x.argmax(2, keepdim=True)) + x.index_select(2, flow.tensor([2])),
    "embedding": lambda x: F.embedding(x.argmax(2), W),
    "products": lambda x: flow.bmm(x, x, transpose_b=True, alpha=2).sum(2) + flow.einsum("bld,de,ble->bl", x, W, x),
    "linear": lambda x: F.linear(x, W, W[0]) + F.bilinear(x, x, W[:, None] * W) + F.linear(x[..., :0], W[:, :0], W[1]),
    "norms": lambda x: F.normalize(x, dim=2) + F.cosine_similarity(x, x + 1, 2)[..., None] + x.norm(1, 2, keepdim=True),
    "batch_norm": lambda x: F.batch_norm(x.sum(1), W[0], W[1].abs(), W[2]) + F.prelu(x.sum(1), W[3]),
    "dropout": lambda x: F.dropout(x, 0.5, training=False),
    "pairs": lambda x: flow._C.fused_dot_feature_interaction([x.mean(1)[:, None] * W], x[:, 0], True, 3),
    "in_place": in_place,
    "encoder": lambda x: F.rms_norm(ENCODER(x, src_key_padding_mask=x[..., 0] > 1, is_causal=True), 4),
    "dot_attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "attention": attention,
}


def inputs_at(sizes):
    x = np.random.default_rng(sizes[ROWS]).normal(size=(sizes[ROWS], sizes[LENGTH], 4))
    return {"x": flow.tensor(x.astype(np.float32))}


def traced(function):
    return trace(lambda inputs: {"y": function(inputs["x"])}, inputs_at, {ROWS: 17, LENGTH: 50}, {"w": W})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_trace_computes_the_same(name):
    graph = Graph.from_description(json.loads(json.dumps(traced(FUNCTIONS[name]).described())))
    graph.constants[f"{WEIGHT}w"] = W.numpy()
    for rows, length in [(1, 1), (6, 9)]:
        x = inputs_at({ROWS: rows, LENGTH: length})["x"]
        expected = FUNCTIONS[name](x).numpy()
        ports = {"x": Port("float32", ["rows", "length", 4])}, {"y": Port(expected.dtype.name, None)}
        (found,) = session_of(serialized(graph, *ports)).run(None, {"x": x.numpy()})
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_every_mapping_is_tried(monkeypatch):
    used = set()
    for name, mapping in MAPPINGS.items():
        monkeypatch.setitem(MAPPINGS, name, lambda *a, name=name, own=mapping, **k: used.add(name) or own(*a, **k))
    for function in FUNCTIONS.values():
        traced(function)
    assert MAPPINGS.keys() - used == set()


def written_through_a_view(x):
    y = x * 2
    y[..., 0].add_(1)
    return y


def assigned(x):
    y = x * 2
    y[..., 0] = 1
    return y


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.sort(2)[0] + 1, "operator sort has no ONNX mapping"),
        (lambda x: flow.lgamma(x), "operator lgamma"),
        (lambda x: x + flow.randn(4), "operator randn"),
        (lambda x: F.dropout(x), "operator dropout"),
        (lambda x: flow.div(x, 2, rounding_mode="floor"), "operator div has no ONNX mapping for these arguments"),
        (lambda x: x.half(), "float16"),
        (lambda x: x[x > 0], "operator getitem"),
        (lambda x: x if x.sum() > -1e9 else -x, "reads a tensor's values"),
        (lambda x: flow.tensor(x.numpy()), "reads a tensor's values"),
        (lambda x: x if len(x) > 1 else -x, "depend on the number of rows"),
        (lambda x: x * (x.shape[1] + 1), "operator mul depends on"),
        (lambda x: x[:, :8].mean(1), "operator getitem depends on"),
        (written_through_a_view, "in place"),
        (assigned, "operator setitem"),
    ],
)
def test_what_no_graph_can_do_is_refused_by_name(function, reason):
    with pytest.raises(NotTraceable, match=reason):
        traced(function)
