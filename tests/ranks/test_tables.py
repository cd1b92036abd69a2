"""Sharded tables, and their snapshots."""

import numpy as np
import pytest

import one_embedding as flow
from benchmarks.launching import PYTHON, launch, output
from one_embedding._io.progress import Progress
from one_embedding.export import maintenance
from one_embedding.store.snapshots import discovery
from tests.support import AVAILABLE_MAIN_STORES, assert_close, assert_equal, assert_same_rows, saved_rows, sorted_rows

SNAPSHOTS = [*PYTHON, "-m", "tests.ranks.programs.snapshots"]


def trained(ranks, device, folder):
    output(ranks, *PYTHON, "-m", "tests.ranks.programs.training", device, folder)
    results = {}
    for path in (folder / "results").iterdir():
        saved = flow.load(path, map_location="cpu")
        rows = sorted_rows(saved["state"]["table.OneEmbeddingSnapshot"].snapshot)
        weights = np.concatenate([x.numpy().ravel() for x in saved["state"].values() if flow.is_tensor(x)])
        assert saved["rows"] == len(rows.keys) > 20
        results[path.name] = rows, weights
    return results


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return trained(1, "cpu", tmp_path_factory.mktemp("alone"))


@pytest.mark.parametrize(("ranks", "device"), [(2, "cpu"), (3, "cpu"), pytest.param(2, "cuda", marks=pytest.mark.cuda)])
def test_the_number_of_ranks_changes_only_rounding_and_the_store_nothing(ranks, device, alone, tmp_path):
    results = trained(ranks, device, tmp_path)
    assert results.keys() == alone.keys() or (device == "cuda" and results.keys() < alone.keys())
    for name, (rows, weights) in results.items():
        assert_equal(rows.keys, alone[name][0].keys), assert_equal(rows.usage, alone[name][0].usage)
        assert_close(rows.values, alone[name][0].values, err_msg=name)
        assert_close(weights, alone[name][1], err_msg=name)
    for way in {name.split()[0] for name in alone}:
        rows, weights = results[f"{way} device_mem"]
        others = [name for name in results if name.split()[0] == way and name != f"{way} device_mem"]
        assert others
        for name in others:
            assert_same_rows(results[name][0], rows)
            assert_equal(results[name][1], weights, err_msg=name)


def test_a_full_disk_on_one_rank_fails_a_step_on_all_and_changes_nothing(tmp_path):
    output(2, *PYTHON, "-m", "tests.ranks.programs.full_disk", tmp_path)


def test_a_snapshot_of_three_ranks_loads_bit_for_bit_on_any_number(tmp_path):
    output(3, *SNAPSHOTS, "save", tmp_path)
    for ranks in (1, 2, 3):
        output(ranks, *SNAPSHOTS, "load", tmp_path)
    names, expected = discovery.snapshot_names(tmp_path / "table"), saved_rows(tmp_path / "table", "first")
    assert len(names) == 1 + 6 * len(AVAILABLE_MAIN_STORES)
    for name in set(names) - {"first"}:
        assert_same_rows(saved_rows(tmp_path / "table", name), expected)
    maintenance.verify(tmp_path / "table", names, Progress())
    shards = [maintenance.describe(tmp_path / "table", name)["shards"] for name in names]
    assert shards == [3 if name == "first" else int(name[0]) for name in names]


def test_hosts_with_their_own_disks_save_and_load_together_or_not_at_all(tmp_path):
    output(3, *SNAPSHOTS, "apart", tmp_path)
    output(2, *SNAPSHOTS, "elsewhere", tmp_path)


@pytest.mark.parametrize("folders", ["shared", "apart"])
def test_a_kill_between_the_ranks_commits_leaves_the_older_snapshot(folders, tmp_path):
    assert launch(2, *SNAPSHOTS, "die", tmp_path, folders).returncode != 0
    assert len(list(tmp_path.glob("*/1-2/snapshots/day/2/manifest.draft"))) == 1
    output(2, *SNAPSHOTS, "recover", tmp_path, folders)
    assert len(list(tmp_path.glob("*/*/snapshots/day/*"))) == 2
