"""Batches and models stay within the memory."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding.data import batches
from one_embedding.data.examples import Bags, Examples
from one_embedding.train.models import MODELS, sizes
from one_embedding.train.ranking_model import RankingModel
from tests.support import assert_close


def examples_with(lengths):
    rows, keys = len(lengths), np.arange(sum(lengths))
    nothing = np.empty((rows, 0), np.float32)
    bags = Bags(np.array(lengths)[:, None], keys, np.ones(len(keys), np.float32))
    return Examples(nothing, nothing, np.arange(rows)[:, None], nothing, nothing, nothing, bags)


@pytest.mark.parametrize("chunk", [1, 2, 3, 20])
def test_batches_are_as_long_as_both_limits_allow_however_the_stream_is_cut(chunk):
    whole = examples_with([4, 4, 0, 30, 0, 0, 0, 0, 0, 8, 1])
    stream = (whole[start : start + chunk] for start in range(0, len(whole), chunk))
    found = list(batches.rebatched(stream, most_rows=4, most_ids=10))
    assert [batch.ids[:, 0].tolist() for batch in found] == [[0, 1], [2], [3], [4, 5, 6, 7], [8, 9], [10]]
    assert np.array_equal(Examples.join(found).bags.keys, whole.bags.keys)
    assert [len(batch) for batch in batches.rebatched([whole], 4, math.inf)] == [4, 4, 3]


def test_long_bags_are_looked_up_a_bounded_number_at_a_time(tmp_path, monkeypatch, rng):
    log, sizes_seen, inputs = tmp_path / "log.parquet", [], RankingModel.inputs
    bags = pa.FixedSizeListArray.from_arrays(rng.integers(0, 50, 600 * 2000), 2000).cast(pa.list_(pa.int64()))
    pq.write_table(pa.table({"label": rng.integers(0, 2, 600), "bag": bags}), log)
    monkeypatch.setattr(
        RankingModel, "inputs", lambda self, batch: sizes_seen.append(batch.id_count) or inputs(self, batch)
    )
    assert train.fit(log, tmp_path / "run", model="lr", batch_size=600, valid=0, eval=log)["steps"] == 1
    flow.load_model(tmp_path / "run").predict(pq.read_table(log))
    assert max(sizes_seen) == batches.BATCH_IDS // 2000 * 2000
    assert batches.window_rows(128, 2000) * 2000 < 1.1 * batches.WINDOW_IDS


def test_a_batch_that_is_run_in_parts_takes_the_same_step(tmp_path, monkeypatch, rng):
    log = pa.table({"label": rng.integers(0, 2, 500), "a": rng.integers(0, 9, 500), "b": rng.integers(0, 9, 500)})
    pq.write_table(log, tmp_path / "log.parquet")
    options = {"model": "deepfm", "optimizer": "sgd", "lr": 0.1, "batch_size": 100, "epochs": 2, "valid": 0}
    whole = train.fit(tmp_path / "log.parquet", tmp_path / "whole", **options)
    monkeypatch.setattr(sizes, "_FLOATS_AT_ONCE", 36 * 30)
    in_parts = train.fit(tmp_path / "log.parquet", tmp_path / "parts", **options)
    assert (in_parts["steps"], in_parts["train_loss"]) == (10, pytest.approx(whole["train_loss"]))
    assert flow.load_model(tmp_path / "parts")._current()._scorer._rows_at_once == 30
    assert_close(*(flow.load_model(tmp_path / name).predict(log) for name in ("parts", "whole")))


@pytest.mark.parametrize("name", MODELS)
def test_a_models_footprint_grows_as_its_weights_do(name):
    def sizes_at(fields):
        shape = train.Shape(fields // 4, fields, 4, 1 + (name == "mmoe"), int(name == "din"))
        return np.array(
            [sum(x.numel() for x in MODELS[name](shape).parameters()), MODELS[name].footprint(shape).weights]
        )

    real, stated = sizes_at(120) - sizes_at(20)
    assert stated == pytest.approx(real, rel=0.05)


def test_a_model_that_cannot_fit_is_refused_before_it_is_built(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "_memory_bytes", lambda device: 16 << 30)
    monkeypatch.delattr(RankingModel, "__init__")
    pq.write_table(pa.table({"label": [0, 1], **{f"f{n}": [1, 2] for n in range(2000)}}), tmp_path / "wide.parquet")
    with pytest.raises(MemoryError, match=r"dlrm on 2,000 columns .* 1,025 million weights.* Use --model deepfm"):
        train.fit(tmp_path / "wide.parquet", tmp_path / "run", hidden="512,256", rates="none")
    assert not (tmp_path / "run").exists()
