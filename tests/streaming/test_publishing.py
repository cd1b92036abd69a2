"""Deltas from an ancestor, merging an export's files, and watching a run that has an end."""

import json
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from one_embedding import train
from one_embedding._io.progress import Progress
from one_embedding.export import commit, deltas, index, merging
from one_embedding.export.index import ExportIndex
from one_embedding.export.publishing import publishing
from one_embedding.export.version import Version
from one_embedding.store.rows import Rows
from one_embedding.train import api, job, watching
from one_embedding.train.run import FinishedRun
from one_embedding.train.trainer import Trainer
from tests.streaming.conftest import COUNTING, assert_is_export_of, make_log


def wide_log(rows, part):
    """Its bag's values have no totals, and its items are also updated through another column."""
    log = make_log(rows, part)
    users = np.random.default_rng(part).integers(3000, size=rows)
    return log.set_column(2, "user", [users]).append_column("friends", [[f"{user + 1}|{user + 2}" for user in users]])


@pytest.fixture(
    params=[{}, {"store": "cached_ssd", "row_dtype": "bfloat16", "max_rows": 2500}], ids=["plain", "evicting"]
)
def days(request, tmp_path):
    options = {**COUNTING, "multi": "friends", "share": "friends=user", "epochs": 1, "valid": 0, **request.param}
    train.fit(wide_log(3000, 0), tmp_path / "0", **options | {"batch_size": 1500})
    for day in (1, 2):
        train.fit(wide_log(40, day), tmp_path / str(day), init_from=tmp_path / str(day - 1), **options)
    return tmp_path


@pytest.mark.parametrize(("since", "flags"), [("0", []), ("live", []), ("live", ["--int8"])])
def test_a_delta_from_an_ancestor_compares_no_tables_and_is_right(since, flags, days, command, monkeypatch):
    command("export", days / "0", "--format", "serving", "--out", days / "live", *flags)
    monkeypatch.setattr(deltas, "changes", None)
    assert 100 < command("export", days / "2", "--since", days / since, "--out", days / "delta")["written"] < 400
    command("table", "apply", days / "live", days / "delta")
    assert_is_export_of(days / "live", days / "2", command)


def test_a_delta_is_right_past_a_compaction_and_between_siblings(command, monkeypatch, tmp_path):
    options = {**COUNTING, "epochs": 1, "valid": 0, "store": "cached_ssd"}
    train.fit(wide_log(3000, 0), tmp_path / "0", **options)
    for name, parent, part in [
        ("1", "0", 1),
        ("2", "1", 1),
        ("sibling", "1", 2),
    ]:  # the second rewrites the first's rows
        train.fit(wide_log(40, part), tmp_path / name, init_from=tmp_path / parent, **options)
    command("export", tmp_path / "1", "--format", "serving", "--out", tmp_path / "live")
    for name, since in [("2", "1"), ("sibling", "live")]:
        with monkeypatch.context() as patch:
            if name == "2":
                patch.setattr(deltas, "changes", None)
            command("export", tmp_path / name, "--since", tmp_path / since, "--out", tmp_path / "delta", "--overwrite")
        command("table", "apply", tmp_path / "live", tmp_path / "delta")
        assert_is_export_of(tmp_path / "live", tmp_path / name, command)


def test_a_run_with_an_end_publishes_its_model_and_the_next_one_only_its_changes(command, tmp_path):
    options = {**COUNTING, "publish": tmp_path / "live", "epochs": 1}
    train.fit(wide_log(3000, 0), tmp_path / "0", **options)
    train.fit(wide_log(40, 1), tmp_path / "1", init_from=tmp_path / "0", **options)
    assert len((published := ExportIndex.read(tmp_path / "live")).files) == 2
    train.fit(wide_log(40, 1), tmp_path / "1", init_from=tmp_path / "0", resume=True, **options)
    assert ExportIndex.read(tmp_path / "live") == published
    assert_is_export_of(tmp_path / "live", tmp_path / "1", command)
    with pytest.raises(FileExistsError, match="not a whole serving export"):
        train.fit(wide_log(40, 1), tmp_path / "2", publish=tmp_path / "0")
    with (
        publishing(tmp_path / "live"),
        pytest.raises(FileExistsError, match="Another command"),
        publishing(tmp_path / "live"),
    ):
        pass


def test_repeating_an_earlier_days_command_never_takes_the_export_back(command, tmp_path):
    live, options = tmp_path / "live", {**COUNTING, "epochs": 1, "resume": True}
    for day in range(2):
        pq.write_table(pa.table(wide_log(300, day)), tmp_path / f"{day}.parquet")
    train.fit(tmp_path / "0.parquet", tmp_path / "0", publish=live, **options)
    train.fit(tmp_path / "1.parquet", tmp_path / "1", init_from=tmp_path / "0", **options)
    train.fit(tmp_path / "1.parquet", tmp_path / "1", init_from=tmp_path / "0", publish=live, **options)
    assert_is_export_of(live, tmp_path / "1", command)  # a finished run that is the later one is published
    latest, progress = ExportIndex.read(live), mock.Mock(wraps=Progress())
    job.train(api.make_job(tmp_path / "0.parquet", tmp_path / "0", {**options, "publish": live}), progress)
    assert ExportIndex.read(live) == latest
    (warning,) = progress.warn.call_args.args[0]
    command(*warning.split("`")[1].split())
    assert ExportIndex.read(live).snapshot_id == FinishedRun.open(tmp_path / "0").snapshot.description.snapshot_id


@pytest.mark.parametrize("first_rows", [300, 60_000])
def test_merging_changes_no_row_and_keeps_what_is_published_meanwhile(first_rows, rng, monkeypatch, tmp_path):
    live = tmp_path / "live"
    train.fit(
        {"label": rng.integers(2, size=first_rows), "id": np.arange(first_rows)},
        tmp_path / "run",
        publish=live,
        valid=0,
        **COUNTING | {"batch_size": 30_000},
    )
    version = Version(live)
    expected = {
        key: row.tobytes() for rows in version.scan() for key, row in zip(rows.keys.tolist(), rows.values, strict=True)
    }
    pool = np.array(list(expected)[:40])
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: None)
    with publishing(live) as publisher:
        publisher.note_checkpoint("a")

        def publish():
            keys = pool[np.sort(rng.choice(40, 10, replace=False))]
            rows = Rows(
                keys,
                rng.random((10, version.index.stored_width), np.float32),
                rng.integers(2, size=(10, 2)).astype(np.uint32),
            )
            assert publisher.publish_changes(version.index, rows, version.dense)
            expected.update(
                (key, None if usage[0] else row.tobytes())
                for key, row, usage in zip(keys.tolist(), rows.values, rows.usage, strict=True)
            )

        for _ in range(14):
            publish()
        write_rows = merging.write_rows
        monkeypatch.setattr(merging, "write_rows", lambda *arguments: (publish(), write_rows(*arguments))[1])
        merging.merge(live)
    after = Version(live, verified=True)
    assert len(after.files) == (2 if first_rows == 300 else 3) and len(list(live.glob("data*"))) == 2 * len(after.files)
    found = {
        key: row.tobytes() for rows in after.scan() for key, row in zip(rows.keys.tolist(), rows.values, strict=True)
    }
    assert found == {key: row for key, row in expected.items() if row is not None}
    assert after.read(pool[:, None])[1][:, 0].tolist() == [key in found for key in pool.tolist()]


def test_files_stay_few_and_each_is_seldom_rewritten():
    sizes, written = [10**9], 0
    for _ in range(5000):
        kept = merging.files_to_keep([*sizes, 1], len(sizes))
        sizes[kept:] = [sum(sizes[kept:]) + 1]
        written += sizes[-1]
        assert len(sizes) <= merging.MOST_FILES
    assert written < 5000 * 15


def test_the_report_is_written_while_a_run_trains(monkeypatch, tmp_path):
    seen, step = [], Trainer._step
    monkeypatch.setattr(watching, "_LEAST_SECONDS", 0)

    def step_and_look(trainer, *arguments):
        if trainer.state.step == 20:
            seen.extend((tmp_path / "run" / name).read_text() for name in ("metrics.jsonl", "report.html"))
        step(trainer, *arguments)

    monkeypatch.setattr(Trainer, "_step", step_and_look)
    train.fit(make_log(2000, 0), tmp_path / "run", epochs=1, tensorboard=tmp_path / "board", **COUNTING)
    kinds = {json.loads(line)["kind"] for line in seen[0].splitlines()}
    assert "train" in kinds and "result" not in kinds and "still training" in seen[1]
    curves = next((tmp_path / "board").iterdir()).read_bytes()
    assert b"train/logloss" in curves and b"valid/auc" in curves


def test_a_reader_follows_an_index_that_moves_into_place_under_it(monkeypatch, tmp_path):
    live, read = tmp_path / "live", index.read_document
    train.fit(wide_log(300, 0), tmp_path / "run", publish=live, epochs=1, **COUNTING)
    expected = index.ExportIndex.read(live)
    (live / index.INCOMING).mkdir()
    (live / index.INDEX).rename(live / index.INCOMING / index.INDEX)

    def settle_and_read(*arguments):
        monkeypatch.setattr(index, "read_document", read)
        commit.settle(live)
        return read(*arguments)

    monkeypatch.setattr(index, "read_document", settle_and_read)
    assert index.ExportIndex.read(live) == expected
