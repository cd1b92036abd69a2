import shutil
from collections import OrderedDict

import numpy as np
import pytest

import one_embedding as flow
from tests.support import assert_same_rows, contents, flip_bit, step


def test_values_come_back_with_their_types(tmp_path):
    tensor = flow.arange(6.0).reshape(2, 3).T.detach().requires_grad_()
    plain = {1: (None, True, "é"), (2, 3): [2**80, -float("inf"), flow.int8, flow.Size([2])], "d": OrderedDict(a=0.1)}
    arrays = [np.zeros((0, 2), np.int16), np.float32(2), np.array(True)]
    flow.save([tensor, plain, arrays], tmp_path / "saved")
    loaded_tensor, loaded_plain, loaded_arrays = flow.load(tmp_path / "saved")
    assert loaded_tensor.equal(tensor)
    assert loaded_tensor.requires_grad
    assert repr((loaded_plain, loaded_arrays)) == repr((plain, arrays))


def test_a_checkpoint_holds_its_rows_and_can_be_moved(make_table, tmp_path):
    table = make_table(path=tmp_path / "table")
    step(table, flow.optim.Adagrad(table.parameters()), range(50))
    expected = contents(table)
    flow.save({"model": flow.nn.Sequential(table).state_dict()}, tmp_path / "saved")
    table.close()
    shutil.rmtree(tmp_path / "table")
    other = make_table()
    flow.nn.Sequential(other).load_state_dict(flow.load((tmp_path / "saved").rename(tmp_path / "moved"))["model"])
    assert_same_rows(contents(other), expected)


def test_a_save_replaces_the_last_one_and_a_refused_one_keeps_it(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    flow.save(flow.ones(1), tmp_path)
    flow.save(flow.zeros(1), tmp_path)
    with pytest.raises(TypeError, match="state_dict"):
        flow.save(flow.nn.ReLU(), tmp_path)
    assert flow.load(tmp_path).item() == 0
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("pattern", ["checkpoint.json", "*/tensors.safetensors"])
def test_damage_is_named(pattern, tmp_path):
    flow.save(flow.ones(50), tmp_path)
    (path,) = tmp_path.glob(pattern)
    flip_bit(path, -20)
    with pytest.raises(OSError, match=f"{path.name} is damaged"):
        flow.load(tmp_path)


def test_a_folder_that_is_no_checkpoint(tmp_path):
    with pytest.raises(FileNotFoundError, match="not a checkpoint"):
        flow.load(tmp_path)


@pytest.mark.parametrize("dtype", [flow.bfloat16, flow.complex64, flow.complex128], ids=str)
def test_dtypes_that_safetensors_lacks_come_back(dtype, tmp_path):
    tensors = [flow.randn(shape).to(dtype) for shape in [(), (0, 2), (2, 3)]]
    flow.save([*tensors, tensors[2].T], tmp_path)
    assert [(x.dtype, x.tolist()) for x in flow.load(tmp_path)] == [
        (dtype, x.tolist()) for x in (*tensors, tensors[2].T)
    ]
