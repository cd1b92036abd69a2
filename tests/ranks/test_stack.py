"""Collectives, global tensors and failures, on several ranks."""

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from benchmarks.launching import PYTHON, launch, output

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("device", DEVICES)
def test_collectives(device):
    nccl_calls = output(3, *PYTHON, "-m", "tests.ranks.programs.collectives", device).strip()
    assert nccl_calls == "None" if device == "cpu" or flow.cuda.is_available() else int(nccl_calls) > 20


@pytest.mark.cuda
def test_ranks_that_share_a_gpu_go_by_way_of_the_host():
    one_gpu = {"STAND_IN_BUS": "0", "CUDA_VISIBLE_DEVICES": "0"}
    assert output(2, *PYTHON, "-m", "tests.ranks.programs.collectives", "cuda", **one_gpu).strip() in ("0", "None")


@pytest.mark.parametrize(("ranks", "device"), [(1, "cpu"), (3, "cpu"), pytest.param(2, "cuda", marks=pytest.mark.cuda)])
def test_global_tensors_match_local_ones(ranks, device, tmp_path):
    assert output(ranks, *PYTHON, "-m", "tests.ranks.programs.global_tensors", device, tmp_path) == ""


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("1 / 0", "[rank 1] Traceback"),
        ("sys.exit('I give up')", "I give up"),
        ("sys.exit()", "Rank 1 has exited"),
        ("flow.comm.all_reduce(flow.ones(1))", "must make the same calls"),
        ("os.kill(os.getpid(), 9)", ""),
    ],
)
def test_one_ranks_mistake_ends_the_job(mistake, message):
    code = f"import os, sys, one_embedding as flow\nif flow.env.get_rank() == 1: {mistake}\nflow.comm.barrier()"
    done = launch(3, *PYTHON, "-c", code)
    assert done.returncode != 0
    assert message in done.stderr


def test_tables_with_different_settings_are_refused(tmp_path):
    code = f"from tests.support import *; new_table({str(tmp_path)!r}, seed=flow.env.get_rank())"
    assert launch(2, *PYTHON, "-c", code).stderr.count("seed is 0 on rank 0, but 1 on rank 1") == 1


def test_a_ranks_children_and_ranks_that_ask_for_it_are_alone():
    ask = "import one_embedding as flow; print(flow.env.get_world_size(), end='')"
    parent = f"import subprocess, sys, one_embedding; subprocess.run([sys.executable, '-c', {ask!r}])"
    assert output(2, *PYTHON, "-c", parent) == output(2, *PYTHON, "-c", ask, ONE_EMBEDDING_ALONE="1") == "11"


def test_long_messages_travel_in_pieces():
    output(2, *PYTHON, "-m", "tests.ranks.programs.long_messages")


@pytest.mark.cuda
@pytest.mark.skipif(flow.cuda.is_available(), reason="it needs the stand-in's accounts")
def test_keys_are_routed_on_the_device(tmp_path):
    output(2, *PYTHON, "-m", "tests.ranks.programs.routing", tmp_path)


def test_gradients_travel_while_backward_goes_on():
    assert output(2, *PYTHON, "-m", "tests.ranks.programs.overlap") == ""


def test_each_rank_parses_its_share_and_all_get_every_row(tmp_path):
    rows = range(6000)
    log = pa.table({"label": [n % 2 for n in rows], "user": rows, "tags": [f"[{n % 7}, {n % 3}]" for n in rows]})
    (good := tmp_path / "good").mkdir()
    pyarrow.csv.write_csv(log, good / "plain.csv")
    pq.write_table(log, good / "small_groups.parquet", row_group_size=100)
    pq.write_table(log, good / "one_group.parquet")
    for files in (2, 60):
        (good / str(files)).mkdir()
        for number, part in enumerate(log.to_batches(len(log) // files)):
            with pa.output_stream(good / f"{files}/{number}.csv.gz") as file:
                pyarrow.csv.write_csv(part, file)
    (tmp_path / "bad.csv").write_text("label,user\n" + "1,a\n" * 70_000 + "x,a\n" + "0,b\n" * 1000)
    assert output(3, *PYTHON, "-m", "tests.ranks.programs.reading", tmp_path) == ""


def test_synchronised_normalisation_and_collectives_on_joined_tensors():
    assert output(2, *PYTHON, "-m", "tests.ranks.programs.synced") == ""
