"""A model's graph predicts as its module does, here and in a program that has only the ONNX export."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import one_embedding as flow
from one_embedding import nn, train
from one_embedding.serving import loaded, onnx_export
from one_embedding.tracing.operators import MAPPINGS
from one_embedding.train.models import MODELS
from tests.serving.conftest import ROLES, make_records

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/onnx_scoring.py"
NEW = make_records(300, 1)


def by_module(path, records, network=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loaded, "has_runtime", lambda: False)
        return flow.load_model(path, network).predict(records)


def check_everywhere(command, run, records, expected, monkeypatch, tolerance=1e-6):
    command("export", run, "--format", "serving", "--out", live := run.with_name("live"))
    for model in map(flow.load_model, (run, live)):
        assert model._current()._graph_scorer is not None
        np.testing.assert_allclose(model.predict(records), expected, tolerance, tolerance, strict=True)
    for most_bytes in (onnx_export.MOST_BYTES, 0):
        monkeypatch.setattr(onnx_export, "MOST_BYTES", most_bytes)
        folder = run.with_name(f"onnx-{most_bytes}")
        assert command("export", run, "--format", "onnx", "--out", folder)["holds_rows"] == bool(most_bytes)
        onnx.checker.check_model(folder / "model.onnx", full_check=True)
        outside = runpy.run_path(str(EXAMPLE))["Model"](folder)
        np.testing.assert_allclose(outside.predict(records), expected, 1e-5, 1e-5, strict=True)
        (found,) = outside.session.run(["prediction"], model.onnx_inputs(records))
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5)
        example = outside.about["example"]
        feed = {
            name: np.array(example["inputs"][name], port["dtype"]) for name, port in outside.about["inputs"].items()
        }
        if "rows" in feed:  # with no id column, JSON cannot show its width
            feed["rows"] = feed["rows"].reshape(1, *outside.about["inputs"]["rows"]["shape"][1:])
        np.testing.assert_allclose(outside.session.run(None, feed)[0][0].ravel(), example["prediction"], 1e-5, 1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_every_standard_model(model, command, tmp_path, monkeypatch):
    options = {"batch_norm": True} if model in ("dcn", "pnn") else {}
    train.fit(make_records(600, 0), run := tmp_path / "run", model=model, epochs=1, **ROLES, **options)
    expected = by_module(run, NEW)
    assert expected.std() > 1e-3
    check_everywhere(command, run, NEW, expected, monkeypatch)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (["user", "item"], {"model": "dlrm"}),
        (["item"], {"model": "pnn", "optimizer": "rowwise_adagrad", "row_dtype": "bfloat16"}),
        (["tags", "price"], {"model": "fm", "optimizer": "rowwise_adagrad", "dense_transform": "standard"}),
        (["item", "count"], {"model": "mmoe", "label": "label,count", "loss": "logloss,poisson", "rates": "item"}),
        (["item", "weighed"], {"model": "deepfm", "loss": "mse"}),
    ],
)
def test_models_with_few_kinds_of_column(columns, options, command, tmp_path, monkeypatch):
    records = make_records(600, 0)
    for one in records:
        one |= {"count": one["item"] % 4, "weighed": [{"id": tag, "weight": one["item"] / 9} for tag in one["tags"]]}
    records = [{name: one[name] for name in ["label", *columns]} for one in records]
    train.fit(records[:400], run := tmp_path / "run", epochs=1, **options)
    check_everywhere(command, run, records[400:], by_module(run, records[400:]), monkeypatch)


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_released_run_is_traced_when_it_is_loaded(version, command, tmp_path):
    run = ROOT / "tests/released" / version / "monday"
    model = flow.load_model(run)
    rows = [onnx_export.sample_row(model._current().schema)]
    command("export", run, "--format", "onnx", "--out", tmp_path / "onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(None, model.onnx_inputs(rows))
    np.testing.assert_allclose(found, by_module(run, rows), atol=1e-6)


class Attentive(nn.Module):
    uses_histories = True

    def __init__(self, shape):
        super().__init__()
        self.key, self.norm = nn.Linear(shape.dim, shape.dim), nn.LayerNorm(shape.dim)
        self.out = nn.Sequential(nn.Linear(shape.flat + shape.dim, 8), nn.GELU(), nn.Dropout(0.1), nn.Linear(8, 1))

    def forward(self, x):
        past, mask, item = x.histories[0]
        scores = (self.key(past) @ item.unsqueeze(2)).masked_fill(mask.unsqueeze(2) == 0, -1e9).softmax(1)
        interest = self.norm((scores * past * mask[..., None]).sum(1) + x.column("user"))
        return self.out(flow.cat([x.dense, x.embeddings.reshape(len(item), -1), interest], 1))


class Sorting(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.out = nn.Linear(shape.flat, 1)

    def forward(self, x):
        return self.out(x.flat().sort(1)[0])


def test_a_programs_own_model_is_scored_without_its_class(command, tmp_path, monkeypatch):
    train.fit(make_records(600, 0), run := tmp_path / "run", network=Attentive, epochs=1, **ROLES)
    expected = by_module(run, NEW, Attentive)
    check_everywhere(command, run, NEW, expected, monkeypatch)
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, NEW)))
    command("predict", tmp_path / "live", tmp_path / "new.jsonl", "--out", tmp_path / "out.csv")
    np.testing.assert_allclose(np.loadtxt(tmp_path / "out.csv", skiprows=1), expected, atol=1e-6)
    with_class = train.evaluate(run, NEW, network=Attentive)
    assert command("eval", run, tmp_path / "new.jsonl")["logloss"] == pytest.approx(with_class["logloss"], abs=1e-6)
    assert command("eval", run, tmp_path / "new.jsonl")["columns"] == with_class["columns"]
    with pytest.raises(ValueError, match=r"Pass it as `network`.*\[serve\]"):
        by_module(run, NEW)


def test_a_model_with_no_trace_is_scored_by_its_class(command, tmp_path):
    train.fit(make_records(300, 0), run := tmp_path / "run", network=Sorting, epochs=1, **ROLES)
    command("export", run, "--format", "serving", "--out", tmp_path / "live")
    assert flow.load_model(tmp_path / "live", Sorting).predict(NEW).tolist() == by_module(run, NEW, Sorting).tolist()
    assert "operator sort" in command.error("export", run, "--format", "onnx", "--out", tmp_path / "onnx")
    assert not (tmp_path / "onnx").exists()
    with pytest.raises(ValueError, match=r"Pass it as `network`.*operator sort"):
        flow.load_model(tmp_path / "live")


class WholeNumbers(Sorting):
    def forward(self, x):
        return self.out(x.flat()) + x.dense.long().sin().sum(1, keepdim=True)


def test_a_graph_that_the_runtime_refuses_leaves_it_to_the_class(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(MAPPINGS, "sin", lambda g, out, x: g("Sin", x))  # which takes no integers
    train.fit(make_records(300, 0), run := tmp_path / "run", network=WholeNumbers, epochs=1, **ROLES)
    assert flow.load_model(run, WholeNumbers).predict(NEW).tolist() == by_module(run, NEW, WholeNumbers).tolist()
    assert "The module is run instead" in caplog.text
    with pytest.raises(ValueError, match="ONNX Runtime refuses"):
        flow.load_model(run)


def test_the_example_needs_nothing_of_ours(live, command, tmp_path):
    export = "export", live.with_name("run"), "--format", "onnx", "--out", tmp_path / "onnx"
    command(*export)
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, NEW)))
    program = (
        "import runpy, sys; sys.modules['one_embedding'] = None; runpy.run_path(sys.argv.pop(1), None, '__main__')"
    )
    lines = subprocess.check_output([sys.executable, "-c", program, EXAMPLE, tmp_path / "onnx", tmp_path / "new.jsonl"])
    np.testing.assert_allclose(list(map(float, lines.split())), by_module(live, NEW), atol=1e-5)
    example, about = runpy.run_path(str(EXAMPLE)), json.loads((tmp_path / "onnx/description.json").read_text())
    assert len(about["example_keys"]) > 5
    for one in about["example_keys"]:
        assert example["text_of"](one["value"]) == one["text"]
        assert example["key_of"](one["text"], about["keys"][0]) == int(one["key"])
    assert "--overwrite" in command.error(*export)
    command(*export, "--overwrite")
    (tmp_path / "onnx/notes.txt").touch()
    assert "is not a onnx export" in command.error(*export, "--overwrite")
