import copy

import numpy as np
import pytest
import torch

import one_embedding as flow
from tests.ops.cases.samples import real
from tests.ops.test_against_torch import as_tensors, assert_same, gradients, to_array

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # PyTorch's, about its older weight_norm


def twins(make, device):
    ours, theirs = make(flow.nn), make(torch.nn)
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    return {flow: ours.to(device), torch: theirs}


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("lengths", [(5, 3, 3, 1), (2, 5, 1, 3)])
def test_packed_sequences_run_as_in_torch(kind, lengths, device):
    layers = twins(lambda nn: getattr(nn, kind)(3, 4, num_layers=2, bidirectional=True), device)
    sample = [real(4, 6, 3), (real(4, 4, 4), real(4, 4, 4)) if kind == "LSTM" else real(4, 4, 4)]

    def observe(library):
        leaves, rnn = [], library.nn.utils.rnn
        x, first = as_tensors(sample, library, leaves)
        packed = rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=lengths[0] == 5)
        output, last = layers[library](packed, first)
        results = [packed.data, packed.batch_sizes, *rnn.pad_packed_sequence(output, True, 9.0, 7)]
        results += last if kind == "LSTM" else [last]
        return list(
            map(to_array, results + gradients(library, results, [*leaves, *layers[library].parameters()], False))
        )

    assert_same(observe(flow), observe(torch), 1e-4, kind)


def test_lists_of_sequences_pad_and_pack_as_in_torch(device):
    sample = [real(2, 3), real(4, 3), real(1, 3)]

    def observe(library):
        sequences, rnn = as_tensors(sample, library, []), library.nn.utils.rnn
        results = (
            rnn.pad_sequence(sequences),
            rnn.pad_sequence(sequences, True, 7),
            *rnn.pack_sequence(sequences, False),
        )
        return list(map(to_array, results))

    assert_same(observe(flow), observe(torch), 0, "")


@pytest.mark.parametrize("lengths", [(1, 2), (3, 0), (4, 1), (2,)])
def test_lengths_that_do_not_fit_are_named(lengths):
    with pytest.raises(RuntimeError, match="the lengths"):
        flow.nn.utils.rnn.pack_padded_sequence(flow.ones(3, 2), lengths)


@pytest.mark.parametrize("dim", [0, 1, None])
def test_weight_norm_trains_and_comes_off_as_in_torch(dim, device):
    layers, sample = twins(lambda nn: nn.Conv1d(2, 3, 2), device), real(2, 2, 5)

    def observe(library):
        layer, x = library.nn.utils.weight_norm(layers[library], dim=dim), as_tensors(sample, library, [])
        optimizer = library.optim.SGD(layer.parameters(), lr=0.01)
        layer(x).square().sum().backward()
        optimizer.step()
        results = [layer.weight_g, layer.weight_v, layer(x)]
        assert sorted(library.nn.utils.remove_weight_norm(layer).state_dict()) == ["bias", "weight"]
        return list(map(to_array, [*results, layer.weight, layer(x)]))

    assert_same(observe(flow), observe(torch), 1e-4, str(dim))


def test_hooks_replace_arguments_and_results_until_they_are_removed():
    layer, x = flow.nn.Identity(), flow.ones(1)
    handles = (
        layer.register_forward_pre_hook(lambda module, args: args[0] + 1),
        layer.register_forward_hook(lambda module, args, result: result * 10),
    )
    assert (layer(x).item(), layer.forward(x).item(), flow.nn.Identity()(x).item()) == (20, 1, 1)
    assert copy.deepcopy(layer)(x).item() == 20
    for handle in handles:
        handle.remove()
    assert np.array_equal(layer(x).numpy(), [1])
