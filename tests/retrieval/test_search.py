"""Exact and approximate top-k."""

import importlib.util

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.train.retrieval import recommender, top_k
from one_embedding.train.retrieval.approximate import ApproximateSearch
from tests.retrieval.conftest import items_of
from tests.retrieval.test_events import ragged


@pytest.mark.parametrize("k", [1, 7, 150])
def test_exact_search_in_blocks_equals_a_sort(k, rng, monkeypatch):
    monkeypatch.setattr(top_k, "_QUERIES_AT_ONCE", 4)
    monkeypatch.setattr(top_k, "_SCORES_AT_ONCE", 280)
    vectors, queries = (rng.integers(-2, 3, (rows, 3)).astype(np.float32) for rows in (150, 11))  # with many ties
    excluded = [rng.integers(150, size=size).tolist() for size in rng.integers(100, size=11)]
    found = top_k.ExactSearch(vectors).top(queries, k, ragged(excluded))
    for scores, own_excluded, places, own_scores in zip(queries @ vectors.T, excluded, *found, strict=True):
        expected = [place for place in np.argsort(-scores, kind="stable") if place not in own_excluded][:k]
        assert places.tolist() == expected + [-1] * (k - len(expected))
        np.testing.assert_array_equal(own_scores[: len(expected)], scores[expected])


@pytest.mark.parametrize("dim", [15, 16])
def test_approximate_search_finds_most_and_always_k_allowed_items(dim, rng):
    vectors = rng.normal(size=(40, dim))[rng.integers(40, size=20_300)] + rng.normal(size=(20_300, dim)) / 2
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    vectors, usual, queries = np.split(vectors, [20_000, 20_200])
    search, exact = ApproximateSearch(vectors, usual), top_k.ExactSearch(vectors)
    nearest = exact.top(queries, 5000, ragged([[]] * 100)).places
    excluded = [own[: 5000 if row % 10 == 0 else row % 7].tolist() for row, own in enumerate(nearest)]
    found, best = (one.top(queries, 10, ragged(excluded)) for one in (search, exact))
    assert (found.places >= 0).all() and not ragged(found.places).are_in(ragged(excluded)).any()
    assert ragged(best.places).are_in(ragged(found.places)).mean() > 0.93
    np.testing.assert_allclose(found.scores, np.einsum("qkd,qd->qk", vectors[found.places], queries), atol=1e-6)


def test_a_large_catalogue_is_searched_approximately_unless_exact_or_without_the_extra(shop, monkeypatch, caplog):
    def search_of(model):
        return type(model._recommending()._recommender.search)

    monkeypatch.setattr(recommender, "APPROXIMATE_FROM", 100)
    model, exact = flow.load_model(shop / "run"), flow.load_model(shop / "run", exact=True)
    assert (search_of(model), search_of(exact)) == (ApproximateSearch, top_k.ExactSearch)
    assert len({*items_of(model.recommend("u1"))} & {*items_of(exact.recommend("u1"))}) >= 8
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert search_of(flow.load_model(shop / "run")) is top_k.ExactSearch and "one-embedding[ann]" in caplog.text
