"""Attention and the Transformer's encoder against PyTorch's: state, results and gradients."""

import numpy as np
import pytest
import torch

import one_embedding as flow
from tests.nn.test_against_torch import observe
from tests.ops.cases.samples import Fixed, real
from tests.ops.test_against_torch import assert_same

LATER = ~np.tri(3, 5, 2, bool)
PADDING = np.arange(5) >= np.array([[3], [5]])


def check(make, inputs, device):
    ours, theirs = make(flow.nn), make(torch.nn)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for parameter in theirs.parameters():
        parameter.data.copy_(torch.tensor(real(*parameter.shape)) / 2)
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    for training in (True, False):
        found = observe(flow, ours.to(device).train(training), inputs)
        assert_same(found, observe(torch, theirs.train(training), inputs), 1e-4, f"training={training}")


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({}, [real(3, 2, 4), real(5, 2, 4), real(5, 2, 4)]),
        ({"bias": False}, [real(3, 4), real(5, 4), real(5, 4), PADDING[0], True, Fixed(real(2, 3, 5) > 1), False]),
        ({"batch_first": True}, [real(2, 3, 4), real(2, 5, 4), real(2, 5, 4), PADDING, True, LATER]),
        ({"kdim": 3, "vdim": 6}, [real(3, 2, 4), real(5, 2, 3), real(5, 2, 6), real(2, 5), True, real(4, 3, 5), False]),
        (
            {"add_bias_kv": True, "add_zero_attn": True},
            [real(3, 2, 4), real(5, 2, 4), real(5, 2, 4), PADDING, True, LATER],
        ),
    ],
)
def test_multihead_attention(options, inputs, device):
    check(lambda nn: nn.MultiheadAttention(4, 2, **options), inputs, device)


@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True, "activation": "gelu", "bias": False, "layer_norm_eps": 0.1}]
)
def test_the_encoder(options, device):
    def layer(nn):
        return nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True, **options)

    check(layer, [real(5, 4)], device)
    inputs = [real(2, 5, 4), ~np.tri(5, dtype=bool), PADDING]
    check(lambda nn: nn.TransformerEncoder(layer(nn), 2, nn.LayerNorm(4), enable_nested_tensor=False), inputs, device)


def test_fresh_weights_have_the_spread_of_torchs():
    flow.manual_seed(0), torch.manual_seed(0)
    for options in ({"add_bias_kv": True}, {"kdim": 64}):
        ours, theirs = (nn.MultiheadAttention(512, 2, **options).state_dict() for nn in (flow.nn, torch.nn))
        assert [ours[name].numpy().std() for name in ours] == pytest.approx(
            [x.numpy().std() for x in theirs.values()], rel=0.1
        )


def test_no_position_sees_a_later_one_or_padding():
    encoder = flow.nn.TransformerEncoder(flow.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2).eval()
    x, padding = flow.randn(2, 5, 4, requires_grad=True), flow.tensor(np.arange(5) < np.array([[0], [2]]))
    output = encoder(x, src_key_padding_mask=padding, is_causal=True)
    output[:, 3, 0].sum().backward()
    assert output.isfinite().all()  # though the first two positions of the second row see nothing
    assert (x.grad != 0).any(2).tolist() == [[True] * 4 + [False], [False, False, True, True, False]]


def test_dropout_thins_the_weights_in_training_only():
    attention, x = flow.nn.MultiheadAttention(4, 1, 0.5), flow.randn(64, 4)
    assert 0.4 < (attention(x, x, x)[1] == 0).float().mean().item() < 0.6
    assert (attention.eval()(x, x, x)[1] > 0).all() and attention(x, x, x, need_weights=False)[1] is None


def test_mistakes_are_named():
    attention, x = flow.nn.MultiheadAttention(4, 2), flow.randn(3, 2, 4)
    with pytest.raises(ValueError, match="multiple of num_heads"):
        flow.nn.MultiheadAttention(5, 2)
    with pytest.raises(ValueError, match=r"key_padding_mask must be \(2, 3\)"):
        attention(x, x, x, flow.zeros(3, 2))
    with pytest.raises(ValueError, match="attn_mask must be"):
        attention(x, x, x, attn_mask=flow.zeros(2, 3))
    with pytest.raises(TypeError, match="boolean or floating-point"):
        attention(x, x, x, attn_mask=flow.zeros(3, 3).long())
