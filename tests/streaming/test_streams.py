"""`train -` and `train --follow`."""

import json
import subprocess
import sys
import threading

import pyarrow
import pyarrow.csv
import pytest

import one_embedding as flow
from benchmarks.following import land, training
from one_embedding import train
from one_embedding.data.streams import folder as following
from one_embedding.export.index import ExportIndex, is_export
from one_embedding.export.publishing import Publisher
from one_embedding.train.run_folder import RunFolder
from tests.streaming.conftest import COUNTING, FLAGS, assert_is_export_of, make_log, times_trained


def as_csv(table):
    sink = pyarrow.BufferOutputStream()
    pyarrow.csv.write_csv(table, sink)
    return sink.getvalue().to_pybytes()


@pytest.fixture
def piped(monkeypatch, tmp_path):
    """Train on some bytes as standard input."""

    def fit(content, **options):
        (tmp_path / "input").write_bytes(content)
        with (tmp_path / "input").open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            return train.fit("-", tmp_path / "run", **COUNTING | options)

    return fit


@pytest.fixture
def follow(monkeypatch, tmp_path):
    """Follow `logs` in this process, until it has been looked at a few times."""
    listings = following.FollowedFolder._listings
    monkeypatch.setattr(following, "_SECONDS_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(
        following.FollowedFolder,
        "_listings",
        lambda *arguments: (one for one, _ in zip(listings(*arguments), range(3), strict=False)),
    )
    return lambda out="run", **options: train.fit(
        tmp_path / "logs", tmp_path / out, follow=True, resume=True, **COUNTING | options
    )


def test_standard_input_is_learnt_in_one_pass_and_measured_before_each_update(piped, tmp_path):
    results = piped(
        as_csv(make_log(150_000, 0)), batch_size=2048, tensorboard=tmp_path / "board", eval=make_log(9000, 0, seed=9)
    )
    assert results["train_rows"] == times_trained(tmp_path / "run", [0])[0] == 150_000
    assert 100_000 <= results["recent_rows"] < 103_000
    assert results["recent_auc"] == pytest.approx(results["auc"], abs=0.02)
    assert results["recent_auc"] > 0.8 and "Recent" in (tmp_path / "run/report.html").read_text()
    assert b"train/auc" in next((tmp_path / "board").iterdir()).read_bytes()
    lines = "".join(json.dumps(record) + "\n" for record in make_log(70, 1).to_pylist()).encode()
    assert piped(lines, batch_size=2048, resume=True)["train_rows"] == 150_070
    assert train.fit(make_log(500, 2), tmp_path / "next", init_from=tmp_path / "run")["valid_auc"] > 0.7


@pytest.mark.parametrize(
    "option",
    [{"epochs": 2}, {"valid": 0.1}, {"schedule": "cosine"}, {"refit": True}, {"patience": 2}, {"valid_data": "x"}],
)
def test_what_needs_the_total_is_refused_by_name(option, piped):
    with pytest.raises(ValueError, match=f"--{next(iter(option)).replace('_', '-')} needs the end"):
        piped(b"label,a\n1,b\n", **option)


@pytest.mark.parametrize("content", [b"", b"label,item\n"])
def test_a_stream_with_no_rows_leaves_nothing(content, piped, tmp_path):
    with pytest.raises(ValueError, match="has no rows"):
        piped(content)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_bad_rows_go_to_a_file_with_their_reasons(kind, piped, tmp_path):
    log = make_log(3000, 0)
    lines = as_csv(log).splitlines() if kind == "csv" else [json.dumps(record).encode() for record in log.to_pylist()]
    bad = {40: b"maybe,p0,u1,3,2.5", 41: b"1,p0", 900: b"1,p0,u1,3,dear", 2999: b"1,p0,\xff,3,2.5"}
    if kind == "jsonl":
        bad = {40: b'{"label": "maybe"}', 41: b'{"label": 1', 900: b'{"label": 1, "price": "dear"}', 2999: b"[]"}
    content = b"\n".join(bad.get(number, line) for number, line in enumerate(lines))
    results = piped(content, bad_rows=tmp_path / "bad.jsonl")
    listed = [json.loads(line) for line in (tmp_path / "bad.jsonl").read_text().splitlines()]
    assert (results["train_rows"], results["bad_rows"]) == (2996, 4)
    assert [one["reason"].split(":")[0] for one in listed] == [f"standard input, line {number + 1}" for number in bad]
    assert listed[2]["row"] == bad[900].decode() and "price is 'dear'" in listed[2]["reason"]
    with pytest.raises(ValueError, match=r"Over 0\.1% of the latest rows are bad"):
        piped(content, bad_rows=tmp_path / "bad.jsonl", max_bad_share=0.001, overwrite=True)


def test_a_quiet_pipe_has_its_last_rows_published_and_a_signal_saves_them(command, tmp_path):
    live = tmp_path / "live"
    with training("-", tmp_path / "run", *FLAGS, "--publish", live, stdin=subprocess.PIPE) as trainer:
        pipe = trainer.process.stdin
        pipe.write(as_csv(make_log(300, 0)))
        pipe.flush()
        trainer.wait_for(lambda: trainer.rows_trained() == 300 and is_export(live))
        step = ExportIndex.read(live).step
        pipe.write(b"1,p1,u1,3,2.5\n1,p1,u")
        pipe.flush()
        trainer.wait_for(lambda: ExportIndex.read(live).step > step)
        assert trainer.stop()["train_rows"] == 301
    assert_is_export_of(live, tmp_path / "run", command)


def test_late_grown_and_replaced_files_are_each_trained_once(follow, tmp_path):
    logs, run = tmp_path / "logs", tmp_path / "run"
    land(make_log(300, 1), logs / "hour=5/b.csv")
    land(make_log(200, 2), logs / "hour=5/c.parquet")
    (logs / "_unfinished.csv").write_bytes(as_csv(make_log(50, 9)))
    (logs / "empty.csv").touch()
    assert follow()["train_rows"] == 500
    assert (run / "covered.txt").read_text().split() == [
        str(logs / name) for name in ("empty.csv", "hour=5/b.csv", "hour=5/c.parquet")
    ]
    land(make_log(100, 3), logs / "hour=4/a.csv")
    land(make_log(70, 4), logs / "hour=5/c.parquet")
    (logs / "empty.csv").unlink()
    with (logs / "hour=5/b.csv").open("ab") as file:
        file.write(b"1,p5,u1,3,2.5\n" * 7)
    warnings = " ".join(follow()["warnings"])
    assert "b.csv has grown" in warnings and "c.parquet has been replaced" in warnings
    (logs / "hour=4/a.csv").touch()
    logs.rename(tmp_path / "unmounted")
    logs.mkdir()
    follow()
    (tmp_path / "unmounted").replace(logs)
    assert follow()["train_rows"] == 677 and times_trained(run, [1, 2, 3, 4, 5, 9]) == [300, 200, 100, 70, 7, 0]
    assert "empty.csv" not in (run / "covered.txt").read_text()
    with pytest.raises(ValueError, match="--dim was 4, not 8"):
        follow(dim=8)


def test_a_bad_row_stops_it_with_all_before_it_saved_and_a_mended_file_goes_on(follow, tmp_path):
    logs, lines = tmp_path / "logs", as_csv(make_log(100, 2)).splitlines(keepends=True)
    land(make_log(300, 1), logs / "a.csv")
    follow()
    (logs / "b.csv").write_bytes(b"".join([*lines[:41], b"oops\n", *lines[41:]]))
    with pytest.raises(ValueError, match=r"b\.csv, line 42"):
        follow()
    assert (
        times_trained(tmp_path / "run", [1, 2]) == [300, 40]
        and "b.csv" not in (tmp_path / "run/covered.txt").read_text()
    )
    (logs / "b.csv").write_bytes(b"".join(lines))
    assert follow()["train_rows"] == 400 and times_trained(tmp_path / "run", [2]) == [100]


def test_columns_that_come_and_go_are_named_and_the_next_run_goes_on_in_the_folder(follow, command, tmp_path):
    logs, live = tmp_path / "logs", tmp_path / "live"
    land(make_log(300, 1), logs / "1.csv")
    land(make_log(100, 2).append_column("city", [["a", "b"] * 50]), logs / "2.csv")
    assert "--add-columns city" in " ".join(follow(publish=live)["warnings"])
    land(make_log(100, 3).append_column("city", [["a", "b"] * 50]).drop_columns("price"), logs / "3.csv")
    with pytest.raises(ValueError, match="no column 'price'") as refusal:
        follow(publish=live)
    assert "--drop-columns price" in " ".join(refusal.value.__notes__)
    for _ in range(2):
        follow("next", init_from=tmp_path / "run", add_columns="city", drop_columns="price", publish=live)
        assert times_trained(tmp_path / "next", [1, 2, 3]) == [300, 100, 100]
    assert_is_export_of(live, tmp_path / "next", command)
    assert flow.load_model(live).predict({"part": "p1", "user": "u1", "item": 1, "city": "a"}).shape == (1,)


@pytest.mark.parametrize("store", ["device_mem", "cached_ssd"])
def test_an_export_that_is_ahead_of_the_checkpoint_is_brought_back_by_its_journal(
    store, device, follow, command, monkeypatch, tmp_path
):
    logs, live, run = tmp_path / "logs", tmp_path / "live", tmp_path / "run"
    options = {"publish": live, "publish_every": 0, "max_rows": 150, "store": store, "cache_mb": 0.01, "device": device}
    land(make_log(200, 1), logs / "1.csv")
    follow(**options)
    land(make_log(300, 4), logs / "2.csv")
    commit, calls = RunFolder.commit, iter([True, False])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RunFolder, "commit", lambda *arguments: commit(*arguments) if next(calls) else 1 / 0)
        follow(**options)
    assert ExportIndex.read(live).step > json.loads((run / "run.json").read_text())["results"]["steps"]
    (logs / "2.csv").rename(logs / "_2.csv")  # so that training does not touch the same rows again
    monkeypatch.setattr(Publisher, "publish_model", None)
    assert follow(**options)["train_rows"] == 200
    assert_is_export_of(live, run, command)
    (logs / "_2.csv").rename(logs / "2.csv")
    assert follow(**options)["train_rows"] == 500
    assert_is_export_of(live, run, command)


def test_nothing_is_published_or_saved_from_a_model_that_is_not_finite(follow, tmp_path):
    land(make_log(300, 1), tmp_path / "logs/1.csv")
    follow(publish=tmp_path / "live", optimizer="sgd")
    land(make_log(3000, 2), tmp_path / "logs/2.csv")
    with pytest.raises(FloatingPointError):
        follow("next", init_from=tmp_path / "run", publish=tmp_path / "live", publish_every=0, lr=1e30)
    for folder in ("live", "next"):
        assert 0 <= flow.load_model(tmp_path / folder).predict(make_log(500, 2)).mean() <= 1


def test_kills_lose_and_repeat_nothing(command, tmp_path):
    logs, live, run, stopping = tmp_path / "logs", tmp_path / "live", tmp_path / "run", threading.Event()
    land(make_log(500, 0), logs / "0.csv")
    parts = [0]

    def write():
        while not stopping.wait(0.3):
            land(make_log(150, len(parts)), logs / f"{len(parts)}.csv")
            parts.append(len(parts))

    flags = [
        "--follow",
        *FLAGS,
        "--publish",
        live,
        "--publish-every",
        0,
        "--checkpoint-every",
        20,
        "--store",
        "cached_ssd",
    ]
    (writer := threading.Thread(target=write)).start()
    try:
        for step in (10, 45, 80):
            with training(logs, run, *flags) as trainer:
                trainer.wait_for(lambda step=step: is_export(live) and ExportIndex.read(live).step >= step)
    finally:
        stopping.set()
        writer.join()
    with training(logs, run, *flags) as trainer:
        trainer.wait_for(lambda: trainer.rows_trained() == 350 + 150 * len(parts))
        trainer.stop()
    assert times_trained(run, parts) == [500] + [150] * (len(parts) - 1) and len(trainer.covered()) == len(parts)
    assert_is_export_of(live, run, command)
    assert not [path.name for path in run.iterdir() if path.name.startswith(".")]
