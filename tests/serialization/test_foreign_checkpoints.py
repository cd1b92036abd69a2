import pickle
import shutil
from collections import OrderedDict

import numpy as np
import pytest
import torch

import one_embedding as flow
from one_embedding import nn
from tests.support import GOLDEN, assert_close, assert_equal


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(GOLDEN / "checkpoint/model", tmp_path / "model")


def test_oneflows_checkpoint_gives_oneflows_output(device):
    expected, state = np.load(GOLDEN / "checkpoint/expected.npz"), flow.load(GOLDEN / "checkpoint/model")
    for name, value in state.items():
        assert_equal(value.numpy(), expected[name], strict=True)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 1)).to(device).eval()
    model.load_state_dict(state)
    assert_close(model(flow.tensor(expected["input"], device=device)).numpy(), expected["output"])


def write_index(folder, data, protocol=4):
    (folder / "pickled_data").write_bytes(pickle.dumps({"protocol_version": 1, "data": data}, protocol))


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_plain_data_and_arrays_come_back(protocol, folder):
    data = {
        "step": 3,
        "rates": [np.float32(0.5), (None, "é")],
        "arrays": [np.eye(2, 3, dtype="int8").T, np.arange(4.0)],
    }
    write_index(folder, data, protocol)
    assert repr(flow.load(folder)) == repr(data)


@pytest.mark.parametrize("protocol", range(6))
def test_shared_and_nested_values_pass_the_checks_of_any_protocol(protocol, folder):
    shared = [(), (1,), (1, 2, 3, 4), {"k": 2**70}]
    data = {(1, ("a", None)): [shared, shared, -0.5], "long": list(range(3000)), "ordered": OrderedDict(b=1, a=shared)}
    write_index(folder, data, protocol)
    assert flow.load(folder) == data


def test_a_pickle_that_would_run_code_is_refused(folder, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    write_index(folder, Trap())
    torch.save(Trap(), tmp_path / "trap.pt")
    for path in (folder, tmp_path / "trap.pt"):
        with pytest.raises(OSError, match="only tensors, arrays and plain data"):
            flow.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("file", ["pickled_data", "tensor_19/meta", "tensor_19/out"])
def test_a_cut_file_is_named_as_damage(file, folder):
    content = (folder / file).read_bytes()
    for size in range(0, len(content.rstrip()), len(content) // 40 + 1):
        (folder / file).write_bytes(content[:size])
        with pytest.raises(OSError, match="Cannot read the checkpoint"):
            flow.load(folder)


def test_pytorchs_state_dict_loads(tmp_path):
    state = {**torch.nn.BatchNorm1d(2).state_dict(), "view": torch.arange(6.0).reshape(2, 3).T[1:].bfloat16()}
    torch.save({**state, "slice": torch.arange(9)[2::3]}, tmp_path / "state.pt")
    loaded = flow.load(tmp_path / "state.pt")
    assert loaded.pop("slice").tolist() == [2, 5, 8]
    assert {k: (str(v.dtype).split(".")[1], v.tolist()) for k, v in loaded.items()} == {
        k: (str(v.dtype).split(".")[1], v.tolist()) for k, v in state.items()
    }
