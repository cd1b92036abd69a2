"""A shop's items and events, from a planted model.

Items stand on shelves, and shelves in aisles. A user mostly takes an item near the last one, and now and then goes to
another shelf of that aisle, or to any other. Early shelves are the popular ones.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from .synthetic import power_law_ranks

_SHELF_ITEMS, _AISLE_SHELVES = 20, 25
_MOST_EVENTS, _MEAN_EVENTS = 60, 9
_TO_ANOTHER_SHELF, _TO_ANOTHER_AISLE = 0.2, 0.1


def synthetic_items(items: int) -> Any:
    numbers, random = np.arange(items), np.random.default_rng(0)
    shelves = numbers // _SHELF_ITEMS
    brands, prices = random.integers(max(items // 50, 2), size=items), random.lognormal(3, 1, items).round(2)
    return pa.table(
        {"item": numbers, "shelf": shelves, "aisle": shelves // _AISLE_SHELVES, "brand": brands, "price": prices}
    )


def synthetic_events(users: int, items: int, seed: int) -> Any:
    """Return the columns user, item and step, in order of step. Each user has at least three events."""
    random, shelves = np.random.default_rng(seed), -(-items // _SHELF_ITEMS)

    def anywhere() -> np.ndarray:
        return np.where(
            random.random(users) < 0.5, power_law_ranks(random, shelves, users), random.integers(shelves, size=users)
        )

    lengths = np.minimum(2 + random.geometric(1 / (_MEAN_EVENTS - 2), users), _MOST_EVENTS)
    shelf, slot, tables = anywhere(), random.integers(_SHELF_ITEMS, size=users), []
    for step in range(lengths.max()):
        active = np.flatnonzero(lengths > step)
        taken = (shelf * _SHELF_ITEMS + slot)[active] % items
        tables.append(pa.table({"user": active, "item": taken, "step": np.full(len(active), step)}))
        move, in_aisle = (
            random.random(users),
            shelf - shelf % _AISLE_SHELVES + random.integers(_AISLE_SHELVES, size=users),
        )
        shelf = np.select(
            [move < _TO_ANOTHER_AISLE, move < _TO_ANOTHER_AISLE + _TO_ANOTHER_SHELF], [anywhere(), in_aisle], shelf
        )
        slot = (slot + random.integers(1, 4, size=users)) % _SHELF_ITEMS
    return pa.concat_tables(tables)
