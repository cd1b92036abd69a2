"""From files of events to histories and training rows."""

import numpy as np
import pandas as pd
import pytest

from one_embedding import hash_keys, train
from one_embedding.data.events import histories as grouping
from one_embedding.data.events.files import Events, Ids
from one_embedding.data.events.sequences import START, SequenceRows, Sequences, windows
from one_embedding.data.ragged import Ragged
from one_embedding.store import sorting
from one_embedding.train.retrieval.stored import Kept
from one_embedding.train.run import FinishedRun
from tests.retrieval.conftest import SMALL, flags


def as_lists(ragged):
    return [part.tolist() for part in np.split(ragged.values, ragged.offsets[1:-1])] if len(ragged) else []


def ragged(lists):
    return Ragged.of_lengths([len(one) for one in lists], np.array([v for one in lists for v in one], np.int64))


def batches(users, items, times, size=70):
    for start in range(0, len(users), size):
        part = slice(start, start + size)
        yield Events(Ids(users[part], None), Ids(items[part], None), times[part])


def test_lists_do_what_pythons_do(rng):
    a, b = ([rng.integers(-3, 6, rng.integers(6)).tolist() for _ in range(40)] for _ in range(2))
    assert as_lists(ragged(a).followed_by(ragged(b))) == [x + y for x, y in zip(a, b, strict=True)]
    assert as_lists(ragged(a).last(2)) == [x[-2:] for x in a]
    assert as_lists(ragged(a).without_last(2)) == [x[:-2] for x in a]
    assert as_lists(ragged(a).distinct()) == [sorted(set(x)) for x in a]
    assert as_lists(ragged(a).take(np.array([3, -1, 39, 3]))) == [a[3], [], a[39], a[3]]
    assert ragged(a).are_in(ragged(b)).tolist() == [v in y for x, y in zip(a, b, strict=True) for v in x]


def test_grouping_through_many_spilled_runs_gives_each_users_items_in_order(rng, monkeypatch):
    monkeypatch.setattr(sorting, "RUN_BYTES", 5000)
    monkeypatch.setattr(grouping, "_ITEMS_AT_ONCE", 100)
    keys = rng.integers(-(2**63), 2**63, 60)
    users = keys[np.minimum(rng.integers(90, size=3000), 59)]  # one has a third of them, in many batches
    items, times = rng.integers(-(2**63), 2**63, 3000), rng.integers(20, size=3000) * 1.0
    found = grouping.group_by_user(batches(users, items, times))
    expected = pd.DataFrame({"user": users, "item": items, "time": times}).sort_values("time", kind="stable")
    expected = expected.groupby("user").item.agg(list).to_dict()
    assert dict(zip(keys.tolist(), as_lists(found.of(keys)), strict=True)) == expected
    assert [one for block in found.blocks() for one in as_lists(block.items)] == as_lists(found.items)


@pytest.mark.parametrize("has_start", [False, True])
def test_every_new_item_is_a_target_once_and_no_held_one_is_seen(has_start, rng):
    lengths = rng.integers(1, 25, 80)
    items = Ragged.of_lengths(lengths, np.arange(1, lengths.sum() + 1))
    known = rng.integers(lengths + 1)
    held = rng.integers(lengths - known + 1)
    rows = windows(grouping.Block(np.arange(80), items, known, held), 4, has_start)
    expected = [
        item
        for own, first, last in zip(as_lists(items), known, lengths - held, strict=True)
        for item in own[max(first, 0 if has_start else 1) : last]
    ]
    assert sorted(rows.items.last(rows.targets).values) == expected
    assert rows.items.lengths.max() == 5 and (rows.targets < rows.items.lengths).all()
    assert not np.isin(items.last(held).values, rows.items.values).any()
    assert all((np.diff([item for item in row if item != START]) == 1).all() for row in as_lists(rows.items))
    again = SequenceRows(lambda: iter([rows, rows]))
    assert [as_lists(Sequences.of(part).items) for part in again.read(len(rows.users) + 3)] == [
        as_lists(rows.items)[3:]
    ]


def stored_history(run, user):
    finished = FinishedRun.open(run)
    kept = Kept.of(finished.run, finished.attachments)
    return kept.catalogue.ids.take(
        kept.catalogue.places_of(kept.histories.of(hash_keys("user", [user])).values)
    ).to_pylist()


@pytest.mark.parametrize(
    ("times", "order"),
    [
        (["10", "9", "-1.5"], "cba"),
        (["2024-03-04T01:00:00+02:00", "2024-03-03 23:30", "2024-03-03"], "cab"),
        (["2024-03-04 10:00:00.002", "2024-03-04 10:00:00.001", "2024-03-04 10:00:00.002"], "bac"),
        (["1709577000002", "1709577000001", "1709577000003"], "bac"),
    ],
)
def test_times_order_a_users_items(times, order, tmp_path):
    train.fit({"user": ["u"] * 3, "item": list("abc"), "step": times}, tmp_path, epochs=1, **SMALL)
    assert stored_history(tmp_path, "u") == list(order)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("u,a,1\n,b,2", {}, "line 3: user is empty"),
        ("u,a,1\nu,,2", {}, "line 3: item is empty"),
        ("u,a,1\nu,b,", {}, "line 3: step is empty, but every event needs a time"),
        ("u,a,1\nu,b,soon", {}, "line 3: step is 'soon'"),
        ("u,a,1\nu,b,2024-03-04", {}, "line 3: step is '2024-03-04', but earlier rows have numbers"),
        ("u,a,1\nv,b,2", {}, "has two events"),
        ("u,a,1\nu,b,2", {"item": "product"}, "no column 'product'"),
        ("u,a,1\nu,b,2", {"item": "user"}, "two roles"),
        ("u,a,1\nu,b,2", {"label": "step"}, "--label is for models that predict labels"),
        ("u,a,1\nu,b,2", {"admit_after": 2}, "--admit-after is for models that predict labels"),
        ("u,a,1\nu,b,2", {"model": "dlrm"}, "is for --model sasrec or two_tower"),
        ("u,a,1\nu,b,2", {"heads": 3}, "--heads 3 must divide --dim 16"),
        ("u,a,1\nu,b,2", {"valid": 0.2}, "--valid can only be 0"),
        ("u,a,1\nu,b,2", {"dense": "step"}, "'step' is no column of --items or --users"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(rows, options, message, command, tmp_path):
    (tmp_path / "events.csv").write_text(f"user,item,step\n{rows}\n")
    assert message in command.error(
        "train", tmp_path / "events.csv", "--out", tmp_path / "run", *flags(SMALL | options)
    )
    assert not (tmp_path / "run/run.json").exists()


def test_an_item_that_is_described_twice_is_refused(shop, tmp_path):
    with pytest.raises(ValueError, match="several rows for 'i1'"):
        train.fit(shop / "events.csv", tmp_path, items={"item": ["i1", "i2", "i1"], "shelf": [1, 2, 3]}, **SMALL)
