"""Importance, slices and the report."""

import re

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from one_embedding import train
from tests.train.test_real_work import make_log, records

FIGURES = ("rows", "auc", "logloss", "calibration")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("understood")
    for day in (1, 2):
        pq.write_table(make_log(3000 * day, day), folder / f"day{day}.parquet")
    options = {"dense": "age", "multi": "seen", "ignore": "user,importance", "model": "deepfm", "epochs": 2}
    return folder, train.fit(make_log(12_000, 0), folder / "run", eval=folder / "day*.parquet", **options)


def test_importance_finds_the_columns_that_decide_the_label(trained, command):
    folder, _ = trained
    found = command("eval", folder / "run", folder / "day2.parquet", "--importance")
    assert found["importance_in"] == "auc"
    for harms in (found["importance"], {one["column"]: one["harm"] for one in records(folder / "run", "importance")}):
        assert set(list(harms)[:2]) == {"age", "item"} and min(harms["age"], harms["item"]) > 0.05
        assert max(abs(harms["seen"]), abs(harms["bought"])) < 0.01


def test_each_file_and_each_slice_has_the_figures_that_it_has_alone(trained, command):
    folder, results = trained
    assert len(results["files"]) == 2
    for day, figures in enumerate(results["files"].values(), 1):
        alone = train.evaluate(folder / "run", folder / f"day{day}.parquet")
        assert figures == pytest.approx({name: alone[name] for name in FIGURES}, rel=1e-5)
    slices = command("eval", folder / "run", folder / "day2.parquet", "--by", "age")["by"]
    assert list(slices) == [str(age) for age in range(10)]
    alone = train.evaluate(folder / "run", make_log(6000, 2).filter(pc.field("age") == 7))
    assert slices["7"] == pytest.approx({name: alone[name] for name in FIGURES}, rel=1e-4)
    text = command.text("eval", folder / "run", folder / "day2.parquet", "--by", "age")
    assert re.search(rf"^7 +{alone['rows']} +{slices['7']['auc']:.4f}", text, re.MULTILINE)
    assert "nowhere" in command.error("eval", folder / "run", folder / "day2.parquet", "--by", "nowhere")


def test_the_report_tells_test_from_validation_and_reads_well(trained):
    folder, results = trained
    page = (folder / "run/report.html").read_text()
    words = re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL)
    assert re.search(rf"Validation +{results['valid_auc']:.4f} .* Test +{results['auc']:.4f}", words)
    assert all(part in words for part in ("best step", "Importance", "day1.parquet"))
    assert not re.search(r"None|nan|\d\.0000", words)
    assert len(records(folder / "run", "valid_calibration")) == len(records(folder / "run", "calibration")) > 5


def test_a_values_spellings_are_one_slice(tmp_path):
    rows = {"label": [0, 1] * 4, "item": list("abababab"), "kind": ["é", "e\u0301", "2", "2.0", "", None, "nan", "x"]}
    train.fit(rows, tmp_path / "run", model="lr", epochs=1, ignore="kind")
    slices = train.evaluate(tmp_path / "run", rows, by="kind")["by"]
    assert {name: figures["rows"] for name, figures in slices.items()} == {"é": 2, "2": 2, "(missing)": 3, "x": 1}
