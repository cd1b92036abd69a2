"""`table import`, on files from other tools."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from tests.support import (
    oe,
)


def test_files_from_other_tools_import(command, tmp_path):
    safetensors.numpy.save_file({"weight": np.float16([[1, 2], [3, 4]])}, tmp_path / "layer.safetensors")
    pq.write_table(pa.table({"id": pa.array([0, 1], pa.uint32()), "v": [[1.0, 2], [3, 4]]}), tmp_path / "rows.parquet")
    command("table", "import", tmp_path / "layer.safetensors", "--out", tmp_path / "t", "--snapshot", "a")
    command(
        "table",
        "import",
        tmp_path / "rows.parquet",
        "--out",
        tmp_path / "t",
        "--key-name",
        "id",
        "--embedding-name",
        "v",
    )
    for name in ("a", "imported"):
        assert oe.open_table(tmp_path / "t", name).lookup([1, 0])[0].tolist() == [[3, 4], [1, 2]]


def test_bfloat16_safetensors_import_exactly(command, tmp_path):
    weights = torch.tensor([[0.1, -3e38], [1e-40, 300.7]]).bfloat16()
    safetensors.torch.save_file({"key": torch.tensor([7, -1]), "embedding": weights}, tmp_path / "in.safetensors")
    # In this process, another test may have taught NumPy the dtype.
    command.in_new_process("table", "import", tmp_path / "in.safetensors", "--out", tmp_path / "t")
    assert oe.open_table(tmp_path / "t").lookup([7, -1])[0].tolist() == weights.tolist()


@pytest.mark.parametrize(
    ("name", "dtype", "message"),
    [
        ("embedding", torch.float8_e4m3fn, "'embedding' holds F8_E4M3 values, which cannot be read. Save it as"),
        ("embedding", torch.float8_e5m2, "'embedding' holds F8_E5M2"),
        ("embedding", torch.bool, "'embedding' holds BOOL"),
        ("embedding", torch.complex64, "'embedding' holds C64"),
        ("key", torch.bfloat16, "must be integers, but 'key' holds BF16"),
        ("key", torch.float8_e5m2, "must be integers, but 'key' holds F8_E5M2"),
    ],
)
def test_a_dtype_that_cannot_be_imported_is_named(name, dtype, message, command, tmp_path):
    tensors = {"key": torch.arange(2), "embedding": torch.ones(2, 2)}
    safetensors.torch.save_file({**tensors, name: tensors[name].to(dtype)}, tmp_path / "in.safetensors")
    assert message in command.error("table", "import", tmp_path / "in.safetensors", "--out", tmp_path / "t")
    assert not (tmp_path / "t").exists()


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"key": [1, 1], "embedding": [[1.0], [2.0]]}, "key 1 more than once"),
        ({"key": [1, None], "embedding": [[1.0], [2.0]]}, "row 2 has no key"),
        ({"key": [1, 2], "embedding": [[1.0], [2.0, 3.0]]}, "row 2 is not 1 wide"),
        ({"key": [1, 2], "embedding": [[1.0, 2.0], [2.0, None]]}, "row 2 has a missing number"),
        ({"key": [1], "embedding": [[1e300]]}, "too large"),
        ({"key": ["a"], "embedding": [[1.0]]}, "must be integers"),
        ({"key": [1], "embedding": ["[1.0]"]}, "lists of numbers"),
        ({"id": [1], "embedding": [[1.0]]}, "--key-name"),
    ],
)
def test_a_bad_file_imports_nothing(columns, message, command, tmp_path):
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    assert message in command.error("table", "import", tmp_path / "rows.parquet", "--out", tmp_path / "table")
    assert not (tmp_path / "table").exists()
