"""Serving exports and deltas."""

import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding.export import index
from one_embedding.export.version import Version
from tests.support import assert_equal, flip_bit, ids, oe, step
from tests.train.test_real_work import make_log

lmdb = pytest.importorskip("lmdb")
OPTIONS = {"history": "seen:item", "dense": "age", "ignore": "bought,importance", "model": "din", "dim": 8}
DAYS = 11


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run for each day, each from the one before. Items drift, and the table is bounded."""
    folder = tmp_path_factory.mktemp("days")
    for day in range(DAYS):
        log = make_log(1500, day)
        log = log.set_column(2, "item", pa.array(log["item"].to_numpy() + 20 * day))
        pq.write_table(log, folder / f"{day}.parquet")
        options = {"init_from": folder / str(day - 1)} if day else {**OPTIONS, "max_rows": 300, "row_dtype": "bfloat16"}
        assert train.fit(folder / f"{day}.parquet", folder / str(day), epochs=1, **options)["table_rows"] <= 300
    return folder


def stored(export):
    version = Version(export)
    rows = list(version.scan())
    return [b"".join(getattr(part, field).tobytes() for part in rows) for field in ("keys", "values")], version.dense


def predicted(command, run, log):
    command("predict", run, log, "--out", run.parent / "predictions.parquet")
    return pq.read_table(run.parent / "predictions.parquet")["prediction"].to_numpy()


@pytest.mark.parametrize(("options", "overlay"), [([], 0.25), (["--int8"], 0.25), ([], 3)])
def test_a_base_and_ten_deltas_equal_a_full_export(
    options, overlay, command, runs, tmp_path, monkeypatch, assert_as_predicted
):
    monkeypatch.setattr("one_embedding.export.merging._MOST_OVERLAY", overlay)
    live, deleted, log = tmp_path / "live", 0, pq.read_table(runs / "9.parquet")
    command("export", runs / "0", "--format", "serving", "--out", live, *options)
    model, layers = oe.load_model(live), set()
    for day in range(1, DAYS):
        base = [live] if day % 2 else [runs / str(day - 1), *options]
        deleted += command("export", runs / str(day), "--out", tmp_path / f"delta-{day}", "--since", *base)["deleted"]
        command("table", "apply", live, tmp_path / f"delta-{day}")
        layers.add(len(Version(live).files))
    command("export", runs / "10", "--format", "serving", "--out", tmp_path / "full", *options)
    assert (stored(live) == stored(tmp_path / "full"), deleted > 50, max(layers)) == (True, True, 1 + (overlay > 1))
    assert command("table", "verify", live)["ok"] and len(list(live.iterdir())) == 2 + 2 * len(Version(live).files)
    assert_equal(model.predict(log), oe.load_model(tmp_path / "full").predict(log))
    if not options:
        assert_as_predicted(model.predict(log), predicted(command, runs / "10", runs / "9.parquet"))


def test_int8_weights_are_within_half_a_step_of_the_true_ones(command, runs, tmp_path):
    for name, options in [("exact", []), ("small", ["--int8"])]:
        command("export", runs / "0", "--format", "serving", "--out", tmp_path / name, *options)
    keys = np.concatenate([rows.keys for rows in Version(tmp_path / "exact").scan()])
    exact, small = (flow.open_table(tmp_path / name).lookup(keys)[0] for name in ("exact", "small"))
    steps = np.abs(small - exact) / (np.abs(exact).max(1, keepdims=True) / 127)
    assert 0.4 < steps.max() < 0.5001


def test_raw_values_are_scored_as_predict_scores_them(command, runs, tmp_path, assert_as_predicted):
    command("export", runs / "0", "--format", "serving", "--out", tmp_path / "export")
    expected, columns = (
        predicted(command, runs / "0", runs / "1.parquet"),
        pq.read_table(runs / "1.parquet").to_pydict(),
    )
    as_text = {name.upper(): list(map(str, values)) for name, values in columns.items()}
    for model in map(oe.load_model, (runs / "0", tmp_path / "export")):
        assert_as_predicted(model.predict(columns), expected)
        assert_equal(model.predict(as_text), model.predict(columns))
        assert model.predict({name: values[:1] for name, values in columns.items()}) == pytest.approx(expected[:1])
        assert model.predict({name: [] for name in columns}).shape == (0,)
        assert 0 < model.predict({name: [None] for name in columns})[0] < 1
    for change, message in [
        ({"age": ["old"] * 1500}, "row 1: age is 'old'"),
        ({"age": [1]}, "differ in length"),
        ({"user": {"a", "b"}}, "'user' must be a sequence"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(columns | change)
    with pytest.raises(ValueError, match="no column 'age'"):
        model.predict({"user": [1]})


def test_a_wrong_delta_is_refused_and_changes_nothing(command, runs, tmp_path):
    live = tmp_path / "live"
    command("export", runs / "0", "--format", "serving", "--out", live)
    for name, day, more in [
        ("first", 1, []),
        ("second", 2, []),
        ("int8", 1, ["--int8"]),
        ("rows", 1, ["--format", "lmdb"]),
    ]:
        command("export", runs / str(day), "--out", tmp_path / name, "--since", runs / str(day - 1), *more)
    flip_bit(shutil.copytree(tmp_path / "first", tmp_path / "damaged") / "data.mdb", -9)

    def refused(delta):
        before = {path.name: path.read_bytes() for path in live.iterdir()}
        message = command.error("table", "apply", live, tmp_path / delta)
        assert {path.name: path.read_bytes() for path in live.iterdir()} == before
        return message

    for delta, message in {
        "second": "in order",
        "int8": "encoding",
        "rows": "kind",
        "damaged": "checksum",
        "live": "whole",
    }.items():
        assert message in refused(delta)
    command("table", "apply", live, tmp_path / "first")
    assert "already" in refused("first")
    assert "is a delta" in command.error("table", "apply", tmp_path / "first", tmp_path / "second")
    assert "needs a run" in command.error(
        "export", runs / "0/tables/ids", "--format", "serving", "--out", tmp_path / "x"
    )


# Version n has the keys from n up to n + 2000, and all its weights are n.
READER = """
import sys, numpy as np, one_embedding as flow
kept, keys, seen = flow.open_table(sys.argv[1]), np.arange(2100), set()
print(flush=True)
while 10 not in seen:
    for table in (kept, flow.open_table(sys.argv[1])):
        weights, found = table.lookup(keys)
        (version,) = np.unique(weights[found])
        assert np.array_equal(keys[found], np.arange(version, version + 2000))
        seen.add(version)
print(len(seen))
"""


def test_an_export_is_recognised_while_its_index_moves_into_place(tmp_path, monkeypatch):
    (tmp_path / index.INCOMING).mkdir()
    (tmp_path / index.INCOMING / index.INDEX).touch()

    def find_and_then_move(folder, find=index.index_of):
        (found := find(folder)).rename(folder / index.INDEX)
        return found

    monkeypatch.setattr(index, "index_of", find_and_then_move)
    assert index.is_export(tmp_path)


def test_a_reader_in_another_process_sees_only_whole_versions(command, make_table, tmp_path):
    table, live = (
        make_table(1, tmp_path / "table", default_initializer=oe.make_constant_initializer(0)),
        tmp_path / "live",
    )
    for number in range(DAYS):
        table.erase(ids(range(3000)))
        step(table, flow.optim.SGD(table.parameters(), lr=1), range(number, number + 2000), [[-number]] * 2000)
        table.save_snapshot(f"day-{number}")
        base = ["--since", f"day-{number - 1}"] if number else ["--format", "lmdb"]
        command("export", tmp_path / "table", "--out", tmp_path / f"delta-{number}" if number else live, *base)
    with subprocess.Popen([sys.executable, "-c", READER, live], stdout=subprocess.PIPE) as reader:
        try:
            reader.stdout.readline()
            for number in range(1, DAYS):
                command("table", "apply", live, tmp_path / f"delta-{number}")
            assert int(reader.communicate(timeout=60)[0]) > 2
        finally:
            reader.kill()
    with (
        lmdb.open(str(shutil.copytree(live, tmp_path / "copy")), readonly=True, lock=False) as plain,
        plain.begin() as rows,
    ):
        assert (plain.stat()["entries"], rows.get((2009).to_bytes(8, "big"))) == (2000, np.float32(10).tobytes())


def test_eval_and_predict_take_a_serving_export(command, runs, tmp_path):
    live, log = tmp_path / "live", runs / "1.parquet"
    command("export", runs / "0", "--format", "serving", "--out", live)
    assert command("eval", live, log) == command("eval", runs / "0", log)
    assert_equal(predicted(command, live, log), predicted(command, runs / "0", log))
    command("export", runs / "1", "--since", live, "--out", tmp_path / "delta")
    assert "is a delta" in command.error("eval", tmp_path / "delta", log)
    command("export", runs / "0", "--format", "lmdb", "--out", tmp_path / "rows")
    assert "holds rows only" in command.error("eval", tmp_path / "rows", log)
