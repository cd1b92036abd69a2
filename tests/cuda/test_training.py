"""The trainer's step on a GPU: a replay gives the results of an eager step, and queues little."""

import itertools
import logging
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import one_embedding as flow
from one_embedding import nn, train
from one_embedding.data.synthetic import synthetic_log
from one_embedding.kernels.capture import Recording
from one_embedding.store.table import admission
from one_embedding.train import learner
from one_embedding.train.averaging import Average
from one_embedding.train.models import MODELS
from tests.cuda.emulation import kernels, stand_in, streams
from tests.support import assert_close, assert_equal

pytestmark = pytest.mark.cuda
SMALL = {"device": "cuda", "hidden": [8], "dim": 4, "batch_size": 16, "epochs": 1, "valid": 0}
REPLAY, FIGURES = Recording.replay, ("train_loss", "table_rows", "steps")


def log(rows=16 * 12 + 5):
    """The last batch is short. Users keep coming, so the table grows, and some never get a row."""
    random = np.random.default_rng(0)
    ids = {"user": random.integers(rows // 2, size=rows), "item": random.integers(9, size=rows)}
    columns = {name: values.astype(str) for name, values in ids.items()}
    return {"label": random.integers(2, size=rows), **columns, "x": random.random(rows), "w": random.random(rows)}


@pytest.fixture
def fit(cuda, tmp_path, monkeypatch):
    """Train, and return each step's outputs and weights, the figures, and how many passes were replays."""
    folders, step = (tmp_path / str(number) for number in itertools.count()), learner.Learner.step

    def run(data, replays=True, out=None, stop_at=None, **options):
        found, figures = {}, {}

        def step_and_look(self, batch, parts, number, share):
            if number == stop_at:
                raise KeyboardInterrupt
            outcomes = step(self, batch, parts, number, share)
            found[number] = [outcome.outputs for outcome in outcomes] + [x.clone() for x in self.model.parameters()]
            figures["tiers"] = self.rows.module.stats()["tiers"]
            return outcomes

        with monkeypatch.context() as patch, mock.patch.object(Recording, "replay", autospec=True) as replay:
            replay.side_effect = REPLAY
            patch.setattr(kernels, "seeds", itertools.count(1))
            patch.setattr(learner.Learner, "step", step_and_look)
            if not replays:
                patch.setattr(learner, "_can_replay", lambda *args: False)
            results = train.fit(data, out or next(folders), **(SMALL | options))
        steps = {number: np.concatenate([x.numpy().ravel() for x in own]) for number, own in found.items()}
        return steps, figures | {name: results[name] for name in FIGURES}, replay.call_count

    return run


def assert_alike(found, expected):
    """The stand-in orders its threads by a seed, and so gives the same bits. A GPU does only if it is asked."""
    is_exact = flow.cuda.get_device_name() == "stand-in" or flow.are_deterministic_algorithms_enabled()
    assert found[0]
    for number, values in found[0].items():
        if is_exact:
            assert_equal(values, expected[0][number])
        else:
            assert_close(values, expected[0][number], rtol=1e-2, atol=1e-3)
    assert found[1]["table_rows"] == expected[1]["table_rows"] > 0
    assert found[1] == expected[1] or not is_exact


RECIPES = {
    "defaults": {},
    "dropout and changing rates": {"dropout": 0.3, "schedule": "cosine", "warmup": 4, "optimizer": "adagrad"},
    "normalised": {"batch_norm": True, "dropout": 0.2, "precision": "bfloat16", "admit_after": 1},
    "validated": {"epochs": 2, "valid": 0.2, "restart_rows": True, "refit": True, "dropout": 0.1},
    "penalised": {"clip_norm": 0.05, "table_l2": 0.01, "weight": "w", "loss": "huber"},
    "sampled": {"negative_rate": 0.5, "batch_size": 8},
    "evicting": {"max_rows": 20, "row_dtype": "bfloat16", "rates": "item"},
}


@pytest.mark.parametrize("options", RECIPES.values(), ids=RECIPES)
def test_replays_give_the_results_of_eager_steps(options, fit, caplog):
    with caplog.at_level(logging.INFO, "one_embedding"):
        replayed, eager = fit(log(), **options), fit(log(), False, **options)
    assert_alike(replayed, eager)
    assert "without CUDA graphs" not in caplog.text
    assert (replayed[2] >= 5, eager[2]) == (True, 0)


@pytest.mark.parametrize("model", sorted(set(MODELS) - {"dlrm", "din"}))
def test_every_model_without_histories_is_replayed(model, fit):
    options = {"model": model, "rates": "none", "admit_after": 1, "dropout": 0.1}
    options["hidden"] = [8] if hasattr(MODELS[model], "hidden") else None
    replayed = fit(log(16 * 6), **options)
    assert_alike(replayed, fit(log(16 * 6), False, **options))
    assert replayed[2] >= 2


def test_crowded_admission_counters_age_under_replays(fit, monkeypatch):
    options = {"data": log(8 * 26), "batch_size": 8, "rates": "none", "dense_bins": 0}
    roomy = fit(**options)
    monkeypatch.setattr(admission, "_MOST_IN_USE", 1)
    replayed = fit(**options)
    assert_alike(replayed, fit(replays=False, **options))
    assert replayed[1]["table_rows"] < roomy[1]["table_rows"]


@pytest.mark.deterministic
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(fit, tmp_path):
    options = {"data": log(), "dropout": 0.2, "dense_bins": 0, "checkpoint_every": 5}
    with pytest.raises(KeyboardInterrupt):
        fit(out=tmp_path / "run", stop_at=7, **options)
    resumed, unbroken = fit(out=tmp_path / "run", resume=True, **options), fit(replays=False, **options)
    for results in (resumed, unbroken):
        del results[1]["tiers"]  # a resumed run counts its own hits
    assert_alike(resumed, unbroken)
    assert (min(resumed[0]), resumed[2] > 0) == (6, True)


def test_weights_are_averaged_as_on_the_cpu(cuda):
    def means(device):
        flow.manual_seed(0)
        model = nn.FusedMLP(40, [30], 1).to(device)
        average = Average(model)
        for step in (*range(1, 9), 1000):
            for weight in model.parameters():
                nn.init.normal_(weight)
            average.add(step)
        return average.state()

    for found, expected in zip(means("cuda"), means("cpu"), strict=True):
        assert_close(found.numpy(), expected.numpy())


class Counting(nn.Module):
    calls = 0

    def __init__(self, shape):
        super().__init__()
        self.out = nn.Linear(shape.flat, 1)

    def forward(self, x):
        self.calls += self.training
        return self.out(x.flat()) / max(self.calls, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"store": "cached_host_mem", "cache_mb": 1},
        {"multi": "item"},
        {"network": Counting, "hidden": None},
        {"loss": nn.functional.binary_cross_entropy_with_logits},
    ],
    ids=lambda options: next(iter(options)),
)
def test_what_cannot_be_replayed_runs_eagerly(options, fit):
    steps, _, replays = fit(log(16 * 5), **options)
    assert (len(steps), replays) == (5, 0)


def test_a_batch_in_several_parts_runs_eagerly(fit, monkeypatch):
    monkeypatch.setattr("one_embedding.train.ranking_model.rows_at_once", lambda *args: 8)
    assert fit(log(16 * 5), rates="none")[2] == 0


@pytest.mark.deterministic
def test_a_recording_that_fails_midway_changes_nothing(fit, caplog):
    """The bins' gradient is then summed on the host, at the end of the backward pass."""
    with caplog.at_level(logging.INFO, "one_embedding"):
        assert_alike(fit(log(16 * 6), dropout=0.2), fit(log(16 * 6), False, dropout=0.2))
    assert "reads a value on the host" in caplog.text


@pytest.mark.parametrize("options", [{}, {"dropout": 0.1, "precision": "bfloat16", "schedule": "cosine"}], ids=str)
def test_a_steady_dlrm_step_queues_little(options, tmp_path, monkeypatch):
    """The last eight steps include one that ages the admission counters."""
    work = {"parts_of": [], "step": []}

    def counted(name, method):
        def call(*args):
            with streams.counting() as queued, streams.counting(streams.waits_by_thread) as waits:
                result = method(*args)
            work[name].append((queued, waits))
            return result

        return call

    for name in work:
        monkeypatch.setattr(learner.Learner, name, counted(name, getattr(learner.Learner, name)))
    with stand_in.installed():
        train.fit(pa.concat_tables(synthetic_log(16 * 25, 0)), tmp_path / "run", model="dlrm", **SMALL, **options)
    for (sent, _), (queued, waits) in list(zip(*work.values(), strict=True))[-8:]:
        assert (sent + queued).total() <= 30, sent + queued
        assert (queued["graph"], waits.total()) == (2, 0)
