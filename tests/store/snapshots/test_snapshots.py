import functools
import gc
import json
import shutil

import numpy as np
import pytest

import one_embedding as flow
from one_embedding._io import documents
from tests.support import EDGE_KEYS, assert_equal, assert_same_rows, contents, flip_bit, read, saved_rows, step


@pytest.fixture(params=["device_mem", "log", "rocksdb"])
def make_table(make_table, request):
    return functools.partial(make_table, store=request.param)


@pytest.fixture
def trained(make_table, tmp_path):
    """A table with the snapshot `saved`, and one step more."""
    table = make_table(path=tmp_path / "table")
    optimizer = flow.optim.Adam(table.parameters(), lr=0.1)
    step(table, optimizer, [*EDGE_KEYS, *range(2, 100)])
    table.save_snapshot("saved")
    step(table, optimizer, [0, 500])
    return table, optimizer, tmp_path / "table"


def only(path, pattern):
    (found,) = path.glob(f"*/snapshots/saved/*/{pattern}")
    return found


def rewrite_manifest(path, **changes):
    manifest = only(path, "manifest.json")
    body = json.loads(manifest.read_text())
    kind, version, _ = (body.pop(name) for name in ("format", "version", "checksum"))
    documents.write_document(manifest, kind, changes.pop("version", version), {**body, **changes})


def test_a_reopened_table_starts_empty_and_resumes_with_the_same_bits(trained, make_table, caplog):
    table, _, path = trained
    expected = contents(table)
    table.close()
    reopened = make_table(path=path)
    assert reopened.num_rows() == 0
    assert caplog.text.count("holds snapshots (saved)") == 1
    reopened.load_snapshot("saved")
    step(reopened, flow.optim.Adam(reopened.parameters(), lr=0.1), [0, 500])
    assert_same_rows(contents(reopened), expected)


def test_a_load_forgets_later_keys(trained):
    table, _, path = trained
    table.load_snapshot("saved")
    assert (table.num_rows(), table.stats()["step"]) == (103, 1)
    assert_same_rows(contents(table), saved_rows(path, "saved"))


def test_every_snapshot_of_a_long_history_stays_whole(trained, rng):
    table, optimizer, path = trained
    expected = {}
    for number in range(70):
        step(table, optimizer, rng.integers(0, 150, 90 if number % 31 == 30 else 1))
        name = f"day-{number % 50}"
        table.save_snapshot(name)
        expected[name] = read(table, np.arange(150))
    for name, weights in expected.items():
        table.load_snapshot(name)
        assert_equal(read(table, np.arange(150)), weights)
    assert max(len(list(folder.iterdir())) for folder in path.glob("0-1/snapshots/*/*")) < 70


def test_a_snapshots_folder_is_whole_by_itself(trained, tmp_path):
    table, _, path = trained
    table.save_snapshot("later")
    expected = contents(table)
    shutil.copytree(path / "0-1/snapshots/later", tmp_path / "copy/0-1/snapshots/later")
    table.close()
    shutil.rmtree(path)
    assert_same_rows(saved_rows(tmp_path / "copy", "later"), expected)


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: flip_bit(only(path, "*.seg"), 2000), "checksum of record"),
        (lambda path: flip_bit(only(path, "*.seg"), 30), "header"),
        (lambda path: flip_bit(only(path, "*.seg"), -1), "counts and checksum"),
        (lambda path: flip_bit(only(path, "*.seg"), 9), "newer than this release"),
        (lambda path: cut(only(path, "*.seg")), "cut short"),
        (lambda path: only(path, "*.seg").unlink(), "is missing"),
        (lambda path: cut(only(path, "manifest.json")), "cut short"),
        (lambda path: flip_bit(only(path, "manifest.json"), 300), "damaged"),
        (lambda path: rewrite_manifest(path, version=2), "newer than this release"),
        (lambda path: rewrite_manifest(path, generator_version=2), "newer than this release"),
        (lambda path: rewrite_manifest(path, shards=2), "missing the shard 1-2"),
        (lambda path: rewrite_manifest(path, rows=102), "should have 102"),
        (lambda path: rewrite_manifest(path, files=[{"file": "../x", "size": 1, "digest": ""}]), "impossible"),
        (lambda path: rewrite_manifest(path, files=[{"file": "x"}]), "malformed"),
        (lambda path: shutil.rmtree(path / "0-1/snapshots/saved"), "no snapshot 'saved'"),
    ],
)
def test_damage_is_named_and_the_table_stays(harm, message, trained):
    table, _, path = trained
    keys = [*EDGE_KEYS, *range(2, 100), 500]
    before = read(table, keys)
    shutil.copytree(path / "0-1/snapshots", path / "copy")  # the log's own files are links to the same bytes
    shutil.rmtree(path / "0-1/snapshots")
    (path / "copy").rename(path / "0-1/snapshots")
    harm(path)
    with pytest.raises(OSError, match=message):
        table.load_snapshot("saved")
    assert_equal(read(table, keys), before)


@pytest.mark.parametrize("name", ["", ".", "../x", "a/b", ".hidden", "a\n", "x" * 300, None])
def test_a_name_cannot_leave_its_folder(name, trained):
    for call in (trained[0].save_snapshot, trained[0].load_snapshot):
        with pytest.raises(ValueError, match="name"):
            call(name)


@pytest.mark.parametrize(
    ("options", "message"), [({"dim": 12}, "embedding_dim=4"), ({"key_space": "per_table"}, "key_space='shared'")]
)
def test_another_kind_of_table_is_refused(options, message, trained, make_table):
    trained[0].close()
    with pytest.raises(ValueError, match=message):
        make_table(path=trained[2], **options).load_snapshot("saved")


def test_another_optimizers_state_is_refused_unless_reset(trained, make_table):
    table, _, path = trained
    table.close()
    table = make_table(path=path)
    optimizer = flow.optim.Adagrad(table.parameters(), lr=0, initial_accumulator_value=3)
    with pytest.raises(ValueError, match="reset_state=True"):
        table.load_snapshot("saved")
    table.load_snapshot("saved", reset_state=True)
    step(table, optimizer, [0], [[0] * 4])
    assert_equal(contents(table).values, np.hstack([saved_rows(path, "saved").values[:, :4], np.full((103, 4), 3)]))


def test_a_path_has_one_writer(trained, make_table):
    table, _, path = trained
    with pytest.raises(OSError, match="locked by another writer"):
        make_table(path=path)
    table.save_snapshot("still-working")
    table.close()
    make_table(path=path).load_snapshot("still-working")


def test_a_state_dict_holds_its_rows_and_leaves_no_file(trained, make_table):
    table, optimizer, path = trained
    state, expected = table.state_dict(), contents(table)
    assert list(state) == ["shadow", "OneEmbeddingSnapshot", "OneEmbeddingKeyValueOptions"]
    assert json.loads(state["OneEmbeddingKeyValueOptions"])["storage_dim"] == 12
    step(table, optimizer, range(200))
    table.close()
    other = make_table()
    other.load_state_dict(state)
    assert_same_rows(contents(other), expected)
    name = "".join(state.pop("OneEmbeddingSnapshot"))
    gc.collect()
    with pytest.raises(ValueError, match="name"):
        other.load_snapshot(name)
    assert len(list(path.rglob("*.seg"))) == 1


def test_snapshots_are_listed_and_deleted_one_by_one(trained):
    table, _, path = trained
    table.save_snapshot("another")
    state = table.state_dict()
    assert table.list_snapshots() == ["another", "saved"]
    table.delete_snapshot("saved")
    assert table.list_snapshots() == ["another"]
    assert_same_rows(saved_rows(path, "another"), contents(table))
    with pytest.raises(FileNotFoundError, match="Its snapshots: 'another'"):
        table.delete_snapshot("saved")
    table.load_state_dict(state)


def test_a_reader_works_beside_the_writer_and_outlives_its_snapshot(trained):
    table, optimizer, path = trained
    expected = saved_rows(path, "saved")
    with flow.open_table(path, "saved") as frozen:
        for _ in range(3):
            step(table, optimizer, range(200))
            table.save_snapshot("saved")
        table.delete_snapshot("saved")
        assert_equal(frozen.lookup(expected.keys)[0], expected.values[:, :4])


def test_a_save_writes_only_what_changed(make_table, tmp_path, rng):
    def sizes():
        return {file.stat().st_ino: file.stat().st_size for file in tmp_path.glob("0-1/snapshots/*/*/*")}

    table = make_table(16, tmp_path)
    optimizer, changing = flow.optim.Adagrad(table.parameters()), rng.choice(30_000, 300, replace=False)
    step(table, optimizer, range(30_000))
    table.save_snapshot("full")
    for reopen in (False, True):
        if reopen:
            table.close()
            table = make_table(16, tmp_path)
            table.load_snapshot("full")
            optimizer = flow.optim.Adagrad(table.parameters())
        before = sizes()
        step(table, optimizer, changing)
        table.save_snapshot(f"next-{reopen}")
        assert 0.01 < sum(size for inode, size in sizes().items() if inode not in before) / (30_000 * 128) < 0.015
        assert_same_rows(saved_rows(tmp_path, f"next-{reopen}"), contents(table))


def test_a_save_never_builds_on_a_file_that_was_tampered_with(trained):
    table, optimizer, path = trained
    step(table, optimizer, [*EDGE_KEYS])
    flip_bit(only(path, "*.seg"), -1)
    table.save_snapshot("sound")
    assert len(saved_rows(path, "sound").keys) == 104


def test_where_links_fail_segments_are_copied(trained, monkeypatch):
    def refuse(*_):
        raise PermissionError

    table, _, path = trained
    monkeypatch.setattr("os.link", refuse)
    table.save_snapshot("copied")
    expected = contents(table)
    table.load_snapshot("copied")
    assert_same_rows(contents(table), expected)
    assert {file.stat().st_nlink for file in path.glob("0-1/snapshots/copied/*/*")} == {1}
