import numpy as np
import pytest
from scipy import special, stats

from one_embedding.train.tasks import click_metrics as metrics


def auc(logits, labels):
    return stats.mannwhitneyu(logits[labels == 1], logits[labels == 0]).statistic / labels.sum() / (1 - labels).sum()


@pytest.mark.parametrize("exact_rows", [10**6, 700], ids=["held", "folded and spilled"])
def test_figures_match_their_definitions(exact_rows, monkeypatch, rng):
    monkeypatch.setattr(metrics, "_EXACT_ROWS", exact_rows)
    logits, groups = np.float32(rng.normal(-1, 1, 5000).round(1)), rng.integers(-300, 300, 5000)
    labels, scores = np.float64(rng.random(5000) < special.expit(logits)), metrics.Scores()
    for part in np.split(np.arange(5000), 10):
        scores.add(logits[part], labels[part], groups=groups[part])
    result, chances = scores.result(), special.expit(np.float64(logits))
    mixed = [rows for group in set(groups) if 0 < labels[rows := groups == group].mean() < 1]
    assert result["auc"] == pytest.approx(auc(logits, labels))
    assert result["logloss"] == pytest.approx(-stats.bernoulli(chances).logpmf(labels).mean())
    assert result["calibration"] == pytest.approx(chances.sum() / labels.sum())
    by_group = np.average([auc(logits[rows], labels[rows]) for rows in mixed], weights=[rows.sum() for rows in mixed])
    assert (result["group_auc"], result["groups"]) == (pytest.approx(by_group), len(mixed))
    assert np.abs(np.diff(result["curve"])).max() < 0.05


def test_a_weight_counts_as_repeated_rows(rng):
    logits, labels, weights = np.float32(rng.normal(size=50)), rng.integers(0, 2, 50), rng.integers(0, 4, 50)
    weighted, repeated = metrics.Scores(), metrics.Scores()
    weighted.add(logits, labels, weights)
    repeated.add(logits.repeat(weights), labels.repeat(weights))
    for name in ("auc", "logloss", "calibration"):
        assert weighted.result()[name] == pytest.approx(repeated.result()[name])
