"""A format is one module and one entry. This module is itself a toy format: a line of text for each row."""

import subprocess
import sys

import numpy as np
import pytest

from one_embedding.export.formats import FORMATS, Format
from one_embedding.export.formats.handler import Handler
from one_embedding.store.rows import Rows
from tests.support import assert_equal, saved_rows


def write(job):
    with job.draft() as draft, draft.open("w") as file:
        for rows in job.weights():
            for key, weights in zip(rows.keys.tolist(), rows.values.tolist(), strict=True):
                print(key, *weights, file=file)
    return {"has_model": job.model is not None}


class ToyRows:
    origin = None

    def __init__(self, path, key, embedding):
        lines = [line.split() for line in path.read_text().splitlines()]
        self.keys = np.array([int(line[0]) for line in lines])
        self.weights = np.array([line[1:] for line in lines], np.float32)
        self.rows, self.dim = self.weights.shape

    def scan(self):
        yield Rows.unused(self.keys, self.weights)


HANDLER = Handler(write, open_rows=ToyRows)


@pytest.fixture
def register(monkeypatch):
    return lambda **traits: monkeypatch.setitem(FORMATS, "toy", Format(__name__, **traits))


def test_a_new_format_exports_and_imports_through_the_commands(register, command, path, tmp_path):
    register(import_name="a toy file")
    out, expected = tmp_path / "out.toy", saved_rows(path, "new")
    result = command("export", path, "--out", out)
    assert result == {"out": str(out), "format": "toy", "snapshot": "new", "rows": 103, "dim": 4, "has_model": False}
    command("table", "import", out, "--out", tmp_path / "back")
    back = saved_rows(tmp_path / "back", "imported")
    assert_equal(back.keys, expected.keys), assert_equal(back.values, expected.values[:, :4])


def test_a_new_format_gets_the_shared_checks(register, command, path, tmp_path):
    register()
    export = ["export", path, "--format", "toy", "--out"]
    command(*export, tmp_path / "out.toy")
    assert "--overwrite" in command.error(*export, tmp_path / "out.toy")
    assert "is not a toy export" in command.error(*export, path / "0-1", "--overwrite")
    for option in (["--int8"], ["--since", "old"], ["--shards", 2]):
        assert option[0] in command.error(*export, tmp_path / "other.toy", *option)
    assert "onnx, toy" in command.error("export", path, "--out", tmp_path / "out.unknown")
    assert "neither Parquet nor" in command.error("table", "import", tmp_path / "out.toy", "--out", tmp_path / "back")


def test_a_new_format_can_ask_for_the_model(register, command, trained, tmp_path):
    register(needs_model=True)
    assert command("export", trained[0], "--out", tmp_path / "out.toy")["has_model"]


@pytest.mark.parametrize("name", FORMATS)
def test_each_entry_agrees_with_its_handler(name):
    assert (FORMATS[name].import_name is None) == (FORMATS[name].handler().open_rows is None)


def test_the_command_line_starts_without_any_formats_code():
    code = "import sys, one_embedding.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pyarrow", "lmdb", "safetensors"} & set(loaded)
    assert not [name for name in loaded if name.startswith("one_embedding.export.formats.")]
