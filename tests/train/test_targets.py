"""Labels that are numbers or shares, several at once, and losses of the user's own."""

import numpy as np
import pytest

import one_embedding as flow
from one_embedding import train

ITEMS = {"item": ["hat", "sock", "belt"]}
QUICK = {"model": "lr", "lr": 0.03, "epochs": 6, "patience": 6, "schedule": "linear"}


def log_of(labels):
    return {"item": np.resize(ITEMS["item"], len(labels)), "label": labels}


def predicted(run):
    return flow.load_model(run).predict(ITEMS)


@pytest.mark.parametrize(("loss", "unit"), [("mse", 1e5), ("mse", 1e-4), ("huber", 1e5), ("poisson", 1)])
def test_a_regression_finds_the_means_in_any_unit(loss, unit, tmp_path, rng):
    log = log_of(rng.poisson(np.resize([20, 30, 45], 6000)) * unit)
    results = train.fit(log, tmp_path / "run", loss=loss, eval=log, **QUICK)
    assert predicted(tmp_path / "run") == pytest.approx(np.array([20, 30, 45]) * unit, rel=0.03)
    errors = np.resize(predicted(tmp_path / "run"), 6000) - log["label"]
    assert (results["rmse"], results["mae"]) == pytest.approx([np.mean(errors**2) ** 0.5, np.abs(errors).mean()], 1e-3)
    assert "auc" not in results


def test_labels_between_zero_and_one_are_chances(tmp_path):
    results = train.fit(log_of(np.resize([0.1, 0.5, 0.75], 6000)), tmp_path / "run", **QUICK)
    assert predicted(tmp_path / "run") == pytest.approx([0.1, 0.5, 0.75], abs=0.01)
    assert results["valid_calibration"] == pytest.approx(1, abs=0.01)


def test_one_model_predicts_a_click_and_a_watch_time(tmp_path, rng):
    log = log_of(rng.random(6000) < np.resize([0.1, 0.5, 0.9], 6000))
    log["watched"] = rng.normal(np.resize([90_000, 10_000, 50_000], 6000), 5000)
    results = train.fit(log, tmp_path / "run", label="label,watched", loss="logloss,mse", model="mmoe", eval=log)
    assert results["labels"]["label"]["auc"] > 0.84 and results["labels"]["watched"]["rmse"] < 5500
    clicks, times = predicted(tmp_path / "run").T
    assert clicks == pytest.approx([0.1, 0.5, 0.9], abs=0.05)
    assert times == pytest.approx([90_000, 10_000, 50_000], abs=2000)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 7], {}, "--loss"),
        ([1, -2], {"loss": "poisson"}, "at least 0|negative"),
        ([1, None], {"loss": "mse"}, "cannot be missing"),
        ([0, 1], {"loss": "mse,mse"}, "2 losses for 1 label"),
        ([0, 1], {"loss": "hinge"}, "one of logloss"),
        ([0, 7], {"loss": "mse", "negative_rate": 0.5}, "--negative-rate needs"),
        ([0, 7], {"loss": "mse", "stop_on": "auc"}, "--stop-on auc needs"),
    ],
)
def test_labels_and_losses_that_do_not_fit_are_refused(labels, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        train.fit(log_of(labels * 50), tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_fit_takes_a_loss(tmp_path, rng):
    def upper_quartile(outputs, labels):
        return flow.maximum(0.75 * (labels - outputs), 0.25 * (outputs - labels)).mean()

    log = log_of(np.resize([10, 20, 30], 6000) + rng.uniform(0, 8, 6000))
    results = train.fit(log, tmp_path / "run", loss=upper_quartile, **QUICK)
    assert predicted(tmp_path / "run") == pytest.approx([16, 26, 36], abs=0.4)
    assert results["valid_own_loss"] == pytest.approx(0.75, abs=0.05)
    with pytest.raises(ValueError, match="Pass it as `loss`"):
        train.fit(log, tmp_path / "next", init_from=tmp_path / "run")


def test_an_own_loss_gets_logits_for_chances(tmp_path):
    log = log_of(np.resize([0, 1, 1, 0], 1200))
    for name, loss in {"own": flow.nn.BCEWithLogitsLoss(), "built in": "logloss"}.items():
        train.fit(log, tmp_path / name, loss=loss, **QUICK)
    assert predicted(tmp_path / "own") == pytest.approx(predicted(tmp_path / "built in"), abs=1e-5)
