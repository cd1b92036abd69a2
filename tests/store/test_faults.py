import contextlib
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.store.tiers import rocks
from tests.support import (
    MAIN_STORES,
    assert_equal,
    assert_same_rows,
    contents,
    ids,
    new_table,
    read,
    saved_rows,
    step,
    write_snapshot,
)

from .disk import FaultyDisk, no_room, write_tree
from .full_disks import LIMITS, Run, assert_alike, train_through_full_disks


def weights_in(path):
    return saved_rows(path, "saved").values.tolist()


def fail_each_call(tmp_path, prepare):
    """`prepare(path)` saves a snapshot, and yields a function that replaces it. Returns how many calls that makes."""
    for number in itertools.count(1):
        root, images = write_tree(tmp_path / str(number), {}), []
        with pytest.MonkeyPatch.context() as patches, contextlib.closing(FaultyDisk(root, patches)) as disk:

            def lose_power(disk=disk, images=images):
                images.extend(disk.after_power_loss(keep_names) for keep_names in (False, True))

            with prepare(root) as save:
                old = weights_in(root)
                disk.fail_at, disk.on_failure = disk.calls + number, lose_power
                try:
                    save()
                except OSError:
                    assert weights_in(root) == old
                    lose_power()
                    save()
                disk.fail_at, new, acknowledged = None, weights_in(root), disk.after_power_loss(keep_names=False)
        assert new != old
        assert weights_in(write_tree(tmp_path / "image", acknowledged)) == new
        for image in images:
            shutil.rmtree(tmp_path / "image")
            path = write_tree(tmp_path / "image", image)
            before = weights_in(path)
            assert before in (old, new)
            new_table(path).close()
            assert weights_in(path) == before
            assert len({folder.name for folder in path.glob("*/snapshots/saved/*")}) == 1
        shutil.rmtree(tmp_path / "image")
        if not images:
            return number - 1


@pytest.mark.parametrize("store", MAIN_STORES)
def test_a_save_survives_a_failure_of_each_call(store, tmp_path):
    @contextlib.contextmanager
    def prepare(path):
        with new_table(path, store=store) as table:
            optimizer = flow.optim.SGD(table.parameters(), lr=0.5)
            step(table, optimizer, range(200))
            table.save_snapshot("saved")
            step(table, optimizer, range(180, 220))
            expected = read(table, range(220))
            yield lambda: table.save_snapshot("saved")
            assert_equal(read(table, range(220)), expected)
            assert_equal(weights_in(path), expected)

    assert fail_each_call(tmp_path, prepare) >= 12


def test_a_write_of_three_shards_survives_a_failure_of_each_call(tmp_path):
    @contextlib.contextmanager
    def prepare(path):
        write_snapshot(path, "saved", range(30), np.zeros((30, 4)))
        yield lambda: write_snapshot([path / f"{rank}-3" for rank in range(3)], "saved", range(30), np.ones((30, 4)))

    assert fail_each_call(tmp_path, prepare) >= 36


@pytest.mark.parametrize("store", ["log", "log, two caches", "rocksdb"])
def test_a_full_disk_raises_keeps_the_table_and_works_on_retry(store, make_table, tmp_path, monkeypatch):
    monkeypatch.setattr(rocks, "_BUFFER_BYTES", 1000)
    table, twin = make_table(path=tmp_path / "table", store=store), make_table()
    optimizers = [flow.optim.Adam(each.parameters()) for each in (table, twin)]
    for each, optimizer in zip((table, twin), optimizers, strict=True):
        step(each, optimizer, range(500))
        each.save_snapshot("saved")
        step(each, optimizer, range(250, 750))
        each(ids(range(1000))).sum().backward()
    saved, expected = saved_rows(tmp_path / "table", "saved"), read(twin, range(1000))
    table.prefetch(ids(range(10)))
    table.stats()
    with no_room():
        for call in (optimizers[0].step, lambda: table.save_snapshot("saved")):
            with pytest.raises(OSError, match="File too large"):
                call()
        during = read(table, range(1000)), table.num_rows()
    assert_equal(during[0], expected)
    assert during[1] == 750
    assert_same_rows(saved_rows(tmp_path / "table", "saved"), saved)
    for optimizer in optimizers:
        optimizer.step()
    table.save_snapshot("saved")
    assert_same_rows(saved_rows(tmp_path / "table", "saved"), contents(twin))


@pytest.mark.parametrize("limits", LIMITS)
@pytest.mark.parametrize(
    "stores", [["log"], ["log, no room"], ["rocksdb"], ["device_mem", "cached_host_mem", "log, two caches"]], ids=str
)
def test_a_step_on_a_full_disk_changes_nothing_and_can_be_repeated(stores, limits, tmp_path):
    assert train_through_full_disks(tmp_path, stores, LIMITS[limits])


@pytest.mark.parametrize("limits", ["no limit", "both, 16 bits"])
def test_rows_that_a_later_table_cannot_write_wait_in_memory(limits, device, tmp_path):
    assert train_through_full_disks(tmp_path, ["cached_host_mem", "log"], LIMITS[limits])


@pytest.mark.parametrize("store", ["log", "rocksdb"])
def test_evicting_and_erasing_need_no_room_once_the_rows_are_written(store, make_table):
    table, twin = make_table(store=store), make_table()
    for each in (table, twin):
        step(each, flow.optim.SGD(each.parameters()), range(500))
        each.save_snapshot("saved")
        with no_room():
            assert (each.evict(300), each.erase(ids(range(150, 250))), each.erase(ids([249, 250]))) == (200, 50, 1)
        step(each, flow.optim.SGD(each.parameters()), range(190, 210))
    assert_same_rows(contents(table), contents(twin))


@pytest.mark.parametrize("room", [0, 100, 1000, 3000, 6000, 15_000])  # each stops the save at another file
def test_rocksdb_goes_on_reading_after_a_failed_save(room, make_table, tmp_path):
    table, twin = make_table(path=tmp_path / "table", store="rocksdb"), make_table()
    with no_room(0):
        assert table.erase(ids([])) == table.stats()["rows"] == 0
    for each in (table, twin):
        optimizer = flow.optim.SGD(each.parameters(), lr=0.5)
        step(each, optimizer, range(1000))
        each.save_snapshot("saved")
        step(each, optimizer, range(500, 1500))
    expected = read(twin, range(2000))
    for _ in range(2):
        with no_room(room), pytest.raises(OSError, match="File too large"):
            table.save_snapshot("saved")
        with no_room(0):
            found, rows = read(table, range(2000)), table.stats()["rows"]
        assert_equal(found, expected)
        assert rows == 1500
    table.save_snapshot("saved")
    assert_same_rows(saved_rows(tmp_path / "table", "saved"), contents(twin))


def test_an_overflow_in_one_table_leaves_the_others_as_they_were(make_table):
    run, twin = (Run([make_table(), make_table(row_dtype=flow.float16)]) for _ in range(2))
    run.backward(range(10))
    run.optimizer.param_groups[0]["lr"] = 1e9
    with pytest.raises(OverflowError):
        run.optimizer.step()
    assert_alike(run, twin)


def test_a_few_kills_lose_no_acknowledged_snapshot():
    subprocess.run([sys.executable, "-m", "soaks.kills", "--kills", "8"], check=True, cwd=Path(__file__).parents[2])
