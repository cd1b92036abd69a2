"""Write the made-up files that the guides use: `python sample_data.py [FOLDER]`."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

USERS, ITEMS, SHELF_ITEMS = 2000, 400, 10
TAGS = np.array(["shoes", "socks", "hats", "sale", "new"])


def named(prefix, numbers):
    return np.char.add(prefix, numbers.astype(str))


def clicks(rows, day):
    """Users and items differ in how much they click and are clicked. Items go in and out of fashion."""
    tastes, random = np.random.default_rng(0), np.random.default_rng(day)
    user_effects = tastes.normal(size=USERS) * 0.7
    item_effects = tastes.normal(size=ITEMS) + 0.4 * tastes.normal(size=(day, ITEMS)).sum(0)
    users, items = (USERS * random.random(rows) ** 2).astype(int), (ITEMS * random.random(rows) ** 2).astype(int)
    prices, tags = random.lognormal(3, 0.7, rows).round(2), random.integers(len(TAGS), size=(2, rows))
    logits = user_effects[users] + item_effects[items] - 0.6 * np.log(prices) + 0.8 * (TAGS[tags] == "sale").any(0)
    return pa.table({
        "request_id": day * 1_000_000 + np.arange(rows),
        "clicked": (logits > random.logistic(size=rows)).astype(int),
        "user": named("u", users),
        "item": items,
        "price": prices,
        "tags": np.char.add(np.char.add(TAGS[tags[0]], "|"), TAGS[tags[1]]),
    })  # fmt: skip


def events(users, days):
    """Each user buys along a shelf, and now and then moves to another."""
    random, items = np.random.default_rng(0), np.empty((days, users), int)
    shelves, places = random.integers(ITEMS // SHELF_ITEMS, size=users), random.integers(SHELF_ITEMS, size=users)
    for day in range(days):
        items[day] = shelves * SHELF_ITEMS + places
        shelves = np.where(random.random(users) < 0.3, random.integers(ITEMS // SHELF_ITEMS, size=users), shelves)
        places = (places + random.integers(1, 3, size=users)) % SHELF_ITEMS
    dates = np.datetime64("2024-03-01") + np.repeat(np.arange(days), users)
    return pa.table(
        {"user": named("u", np.tile(np.arange(users), days)), "item": named("i", items.ravel()), "at": dates}
    )


def write_files(folder, rows=50_000, users=USERS):
    bought, items = events(users, 9), np.arange(ITEMS)
    for name, table in {
        "clicks.csv": clicks(rows, 1),
        "next-day.csv": clicks(rows // 2, 2),
        "third-day.csv": clicks(rows // 2, 3),
        "new.csv": clicks(rows // 50, 4).drop_columns("clicked"),
        "events.csv": bought[:-users],
        "next-events.csv": bought[-users:],
        "items.csv": pa.table({"item": named("i", items), "shelf": items // SHELF_ITEMS}),
    }.items():
        pyarrow.csv.write_csv(
            table, folder / name, pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
        )


if __name__ == "__main__":
    write_files(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
