"""Time on a GPU is scarce, so the programs that use it are tried here in miniature."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import dlrm, gpu
from benchmarks.workload import Tables
from soaks import gpu_check

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(gpu, "WARM_UP", 1)
    monkeypatch.setattr(gpu, "STEPS", 2)


def test_the_lookup_benchmark_trains_alike_on_both_stores(tmp_path):
    settings = [gpu.Lookup("", "SGD", 50, cached, ids_per_table=32) for cached in (False, True)]
    expected = np.zeros((gpu.TABLES * 50, gpu.DIM), np.float32)
    for rows in settings[0].batches():
        np.subtract.at(expected, rows, gpu.RATE * settings[0].gradient())
    for setting in settings:
        np.testing.assert_allclose(gpu.our_lookup(tmp_path, setting)[1], expected[setting.batches()[0]], atol=1e-7)


def test_the_hash_table_benchmark_finds_its_keys():
    assert min(*gpu.hash_table(None, 500, 3), gpu.copy_bandwidth(None, 100)) > 0


@pytest.mark.parametrize(("is_narrow", "tolerance"), [(False, 1e-3), (True, 1e-2)])
def test_the_dlrm_benchmarks_sides_agree(is_narrow, tolerance, tmp_path, monkeypatch):
    monkeypatch.setattr(dlrm, "BATCH", 16)
    monkeypatch.setattr(dlrm, "TABLES", Tables(20))
    ours, theirs = gpu.our_dlrm(tmp_path / "a", is_narrow), gpu.torch_dlrm(tmp_path / "b", is_narrow, "cpu")
    np.testing.assert_allclose(ours[1], theirs[1], rtol=tolerance)


def test_the_trainers_benchmark_gives_one_loss_both_ways(tmp_path):
    eager, replayed = (gpu.trainer_step(tmp_path / str(replays), replays, 8, 6) for replays in (False, True))
    assert min(eager[0], replayed[0]) > 0
    assert replayed[1] == pytest.approx(eager[1], rel=1e-3)


def test_the_check_goes_on_past_failures_and_names_what_it_skips(tmp_path):
    def python(title, code, **options):
        return gpu_check.Stage(title, [sys.executable, "-c", code], **options)

    stages = [
        python("broken", "raise SystemExit('cause')", seconds=30),
        python("stuck", "print('begun', flush=True); import time; time.sleep(60)", seconds=1),
        gpu_check.Stage("absent", ["no-such-tool"], 1),
        python("sound", "print('figure')", seconds=30),
        python("untrained", """print('{"auc": 0.5}')""", seconds=30, least_auc=0.7),
    ]
    assert not gpu_check.run_all(stages, tmp_path / "report.md", "On a test.")
    report = (tmp_path / "report.md").read_text()
    for line in (
        "broken | failed",
        "stuck | timed out",
        "absent | not run: there is no no-such-tool",
        "sound | passed",
    ):
        assert line in report
    assert "untrained | failed: AUC 0.5000" in report
    assert all(f"\n{output}\n" in report for output in ("cause", "begun", "figure"))


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("def test(): pytest.skip('there is no mpiexec')", "not run: there is no mpiexec"),
        ("", "not run: it has no test"),
        ("def test(): pass\ndef test_other(): pytest.skip('no')", "passed: 1 tests, 1 skipped"),
        ("def test(): pass\ndef test_other(): assert False", "failed: 1 of 2 tests"),
    ],
)
def test_a_stage_that_ran_no_test_has_not_passed(body, verdict, tmp_path):
    (tmp_path / "test_some.py").write_text(f"import pytest\n{body}")
    stage = gpu_check.Stage("", [sys.executable, "-m", "pytest", "-c", os.devnull, "--rootdir", tmp_path, tmp_path], 60)
    assert gpu_check.run(stage, 60)[0] == verdict


def test_the_checks_stages_fit_their_time_and_name_real_tests():
    assert sum(stage.seconds for stage in gpu_check.stages()) < 600
    assert sum(stage.seconds for stage in gpu_check.stages(quick=True)) <= 180
    named = [word for stage in gpu_check.stages() for word in stage.command if word.startswith("tests/")]
    assert named
    assert all((Path(__file__).parents[2] / word).exists() for word in named)
