"""The options that published recipes need, the defaults that follow the data, and refitting."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.nn import functional

import one_embedding as flow
from one_embedding import train
from one_embedding.train import learner
from one_embedding.train.defaults import Facts, with_defaults
from one_embedding.train.options import STORES, Settings
from one_embedding.train.run import Run
from one_embedding.train.trainer import Trainer
from tests.support import assert_equal, saved_rows
from tests.train.test_models import TWINS
from tests.train.test_real_work import make_log, records

ROLES = {"history": "seen:item", "dense": "age", "ignore": "bought,importance"}
RECIPES = {
    "published": {
        "model": "deepfm", "hidden": "16,8", "batch_norm": True, "dropout": 0.2, "init_std": 1e-4, "table_l2": 0.05,
        "clip_norm": 0.5, "schedule": "plateau", "stop_on": "auc", "rates": "none", "epochs": 8, "lr": 0.03,
    },
    "refitted": {
        "model": "final_mlp", "hidden": "8", "refit": True, "restart_rows": True, "epochs": 3, "negative_rate": 0.8,
    },
    "mixed": {
        "model": "mmoe", "hidden": "8", "label": "label,age", "loss": "logloss,poisson", "dense": "", "epochs": 2,
    },
}  # fmt: skip


def predicted(run, log):
    return flow.load_model(run).predict(log)


def test_the_penalty_and_clipping_follow_a_twin_with_a_dense_table(tmp_path, rng):
    """Each step is the whole log, so the shuffle does not matter. The twin starts where the first run ended."""
    log = {"user": rng.integers(0, 9, 200), "item": rng.integers(0, 7, 200), "label": rng.integers(0, 2, 200)}
    options = {"valid": 0, "batch_size": 200, "table_l2": 0.05, "clip_norm": 0.02}
    model = {"model": "deepfm", "hidden": "8,8", "batch_norm": True, "optimizer": "sgd", "init_std": 0.3}
    train.fit(log, tmp_path / "first", lr=0.01, admit_after=1, rates="none", average=False, **model, **options)
    rest = {name: values[log["user"] > 2] for name, values in log.items()}
    train.fit(rest, tmp_path / "second", init_from=tmp_path / "first", epochs=5, **options)

    before, after = (saved_rows(tmp_path / name / "tables/ids", "final") for name in ("first", "second"))
    stored = flow.load(tmp_path / "first/dense")["weights"]
    w = {name.removeprefix("network."): torch.tensor(value.numpy()) for name, value in stored.items()}
    dense = [w[name].requires_grad_() for name in w if not name.endswith(("prior", "mean", "variance", "filled"))]
    table = torch.tensor(before.values[:, :17], requires_grad=True)
    place_of = {key: place for place, key in enumerate(before.keys)}
    keys = np.stack([flow.hash_keys(name, rest[name]) for name in ("item", "user")], 1)
    places = torch.tensor(np.vectorize(place_of.get)(keys))
    optimizer = torch.optim.SGD([{"params": dense, "lr": 0.01}, {"params": [table], "lr": 0.64}])
    for _ in range(5):
        rows = table[places]
        logits = TWINS["deepfm"](w, train.Features(torch.zeros(len(rows), 0), rows[..., :-1], rows[..., -1]))
        loss = functional.binary_cross_entropy_with_logits(logits[:, 0] + w["prior"], torch.tensor(1.0 * rest["label"]))
        (loss + 0.05 / 2 * table.square().sum()).backward()
        assert torch.nn.utils.clip_grad_norm_([*dense, table], 0.02) > 0.02
        optimizer.step()
        optimizer.zero_grad()
    assert np.abs(after.values - before.values).max(1).min() > 1e-4  # the rows that the second log lacks, too
    np.testing.assert_allclose(after.values[:, :17], table.detach(), atol=2e-6)


def test_the_penalty_is_refused_for_a_large_or_bounded_table(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="--max-rows"):
        train.fit(make_log(500, 0), tmp_path / "run", table_l2=0.1, max_rows=100, **ROLES)
    monkeypatch.setattr(learner, "MAX_PENALISED_WEIGHTS", 500)
    with pytest.raises(ValueError, match="at most 500 weights"):
        train.fit(make_log(500, 0), tmp_path / "run", table_l2=0.1, **ROLES)


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_has_the_same_bits_after_deaths_on_every_store(recipe, tmp_path, monkeypatch):
    class Death(BaseException):
        pass

    def step_until_death(trainer, *args):
        if trainer.state.step == last_step:
            raise Death
        step(trainer, *args)

    log, step = make_log(900, 0), Trainer._step
    options = {**ROLES, "batch_size": 64, "dim": 4, "valid_data": make_log(300, 1), **RECIPES[recipe]}
    whole = train.fit(log, tmp_path / "whole", **options)
    options |= {"resume": True, "checkpoint_every": 2, "cache_mb": 0.02}
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_step", step_until_death)
        for number, last_step in enumerate(range(whole["steps"] - 1, 0, -8)[::-1]):  # noqa: B007
            with pytest.raises(Death):
                train.fit(log, tmp_path / "run", store=STORES[number % 3], **options)
    assert train.fit(log, tmp_path / "run", **options)["resumed_from_step"] >= whole["steps"] - 2
    assert_equal(predicted(tmp_path / "run", log), predicted(tmp_path / "whole", log))


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_serves_from_an_export_and_its_delta(recipe, command, tmp_path):
    monday, tuesday, live, log = tmp_path / "monday", tmp_path / "tuesday", tmp_path / "live", make_log(900, 2)
    train.fit(make_log(900, 0), monday, **{**ROLES, **RECIPES[recipe]})
    train.fit(make_log(900, 1), tuesday, init_from=monday)
    command("export", monday, "--format", "serving", "--out", live)
    np.testing.assert_allclose(predicted(live, log), predicted(monday, log), rtol=1e-5)
    command("export", tuesday, "--since", live, "--out", tmp_path / "delta")
    command("table", "apply", live, tmp_path / "delta")
    np.testing.assert_allclose(predicted(live, log), predicted(tuesday, log), rtol=1e-5)
    assert np.abs(predicted(tuesday, log) - predicted(monday, log)).max() > 1e-4


def test_a_plateau_takes_a_tenth_of_the_rate_after_an_epoch_with_no_gain(tmp_path, monkeypatch):
    shares, step = [], learner.Learner.step
    monkeypatch.setattr(learner.Learner, "step", lambda *args: shares.append(args[-1]) or step(*args))
    options = {"schedule": "plateau", "stop_on": "auc", "lr": 0.02, "batch_size": 100, "valid": 0.2}
    results = train.fit(make_log(1000, 0), tmp_path / "run", **ROLES, **options)
    best = max(records(tmp_path / "run", "valid"), key=lambda entry: entry["auc"])
    assert (results["best_step"], results["valid_auc"]) == (best["step"], best["auc"])
    assert shares[0] == 1 and shares[best["step"] + 8 :] == pytest.approx([shares[best["step"] + 7] / 10] * 8)


def test_validation_files_leave_every_row_to_train_on(tmp_path):
    results = train.fit(make_log(1000, 0), tmp_path / "run", valid_data=make_log(400, 1), **ROLES)
    assert results["train_rows"] == 1000
    assert train.evaluate(tmp_path / "run", make_log(400, 1))["logloss"] == results["valid_logloss"]
    with pytest.raises(ValueError, match="not both"):
        train.fit(make_log(1000, 0), tmp_path / "other", valid_data=make_log(400, 1), valid=0.2, **ROLES)


def test_refitting_learns_what_only_the_last_rows_show(tmp_path):
    log = pa.table({"item": ["hat", "sock"] * 1800 + ["new", "old"] * 200, "label": [1, 0] * 2000})
    for refit, rows in ((False, 3600), (True, 4000)):
        results = train.fit(log, tmp_path / str(refit), refit=refit, model="lr", lr=0.1, epochs=2, batch_size=16)
        new, old = predicted(tmp_path / str(refit), {"item": ["new", "old"]})
        assert (results["train_rows"], new > old + 0.5) == (rows, refit)


def test_the_average_is_the_mean_of_the_weights_that_training_went_through(tmp_path, monkeypatch):
    def step_and_note(self, *args):
        outcomes = step(self, *args)
        seen.append(self.model.network.dense.bias.item())
        return outcomes

    seen, step = [], learner.Learner.step
    monkeypatch.setattr(learner.Learner, "step", step_and_note)
    train.fit(make_log(1000, 0), tmp_path / "run", model="lr", valid=0, batch_size=2, lr=0.05, **ROLES)
    mean = 0
    for number, bias in enumerate(seen, 1):
        mean += (bias - mean) / min(max(number / 4, 1), 100)
    assert flow.load(tmp_path / "run/dense")["weights"]["network.dense.bias"].item() == pytest.approx(mean, abs=1e-5)
    assert abs(mean - seen[-1]) > 1e-3


def test_rows_that_restart_keep_repeats_from_overfitting(tmp_path, rng):
    log = {"item": rng.integers(0, 1500, 4000), "label": rng.integers(0, 2, 4000)}
    losses = {}
    for restart in (False, True):
        options = {"restart_rows": restart, "rates": "none", "model": "wide_deep", "lr": 0.02}
        results = train.fit(log, tmp_path / str(restart), epochs=4, patience=4, **options)
        losses[restart] = results["train_loss"]
    assert losses[True] == pytest.approx(np.log(2), abs=0.01) and losses[False] < np.log(2) - 0.08


def test_defaults_follow_the_rows_for_each_value(tmp_path):
    train.fit(make_log(300, 0), tmp_path / "run", epochs=1, **ROLES)
    schema = Run.read(tmp_path / "run").schema

    def chosen(rows, values, has_validation=True, **given):
        settings = with_defaults(Settings(**given), schema, Facts(rows, has_validation, values))
        assert (settings.model, settings.dim) == (given.get("model", "dlrm"), 16)
        return settings.batch_norm, bool(settings.rates), settings.epochs

    restarts = [
        with_defaults(Settings(), schema, Facts(rows, True, 5000)).restart_rows for rows in (9000, 40_000, 90_000)
    ]
    assert restarts == [False, True, False]
    assert chosen(200_000, 5000) == (True, False, 100)
    assert chosen(200_000, 50_000) == (False, True, 100)
    assert chosen(200_000, 500) == chosen(200_000, 5000, model="fm") == (False, False, 100)
    assert chosen(4_000_000_000, 10_000_000) == chosen(200_000, 5000, has_validation=False) == (False, True, 1)
    assert chosen(200_000, 5000, model="custom") == (False, False, 100)
