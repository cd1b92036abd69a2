"""How rows differ from those that a model was trained on, column by column."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ..embedding.keys import missing_key
from .examples import Examples
from .schema import Schema

# What training saw of each column: its `missing_share`, and its `unknown_share` or the `lowest` and `highest` of each
# of its scaled values. Runs before format version 3 have none.
Profile = Mapping[str, Mapping[str, Any]]
_ROWS_TO_JUDGE = 10
_RISE = 0.25  # of a share, over training's
_WITHOUT_PROFILE = 0.7  # the share that training is then taken to have had
_MARGIN = 0.1  # of the range's width, on each side
_DEVIATIONS = 6.0  # the range of a standardised value, for a run with no profile


def fits(profile: Any, schema: Schema) -> bool:
    """Check a stored profile."""
    try:
        Drift(schema, profile)
        shares = [seen.get(kind, 0) for seen in (profile or {}).values() for kind in ("missing_share", "unknown_share")]
        return all(0 <= share <= 1 for share in shares)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        return False


def missing_by_column(schema: Schema, examples: Examples) -> np.ndarray:
    """Return `(rows, columns)` truths, for the dense, id and bag columns in turn."""
    starts = [place.start for place in schema.dense_places.values()]
    dense = np.logical_and.reduceat(examples.missing, starts, 1) if schema.vectors else examples.missing
    empty_keys = np.array([missing_key(schema.feature_of(name)) for name in schema.ids], np.int64)
    return np.concatenate([dense, examples.ids == empty_keys, examples.bags.lengths == 0], 1)


class Drift:
    """A row counts as often as its weight says."""

    def __init__(self, schema: Schema, profile: Profile | None) -> None:
        self._schema, self._profile, self.rows = schema, profile or {}, 0
        self._names = [*schema.dense, *schema.ids, *schema.bags]
        self._weight = self._all_unknown = self._all_values = 0.0
        self._missing, self._strange, self._present = np.zeros((3, len(self._names)))
        reach = np.inf if schema.dense_transform == "none" else _DEVIATIONS
        self._lowest, self._highest = np.full(len(schema.means), -reach), np.full(len(schema.means), reach)
        for name, place in schema.dense_places.items():
            if "lowest" in (seen := self._profile.get(name, {})):
                margin = _MARGIN * np.subtract(seen["highest"], seen["lowest"]) + 1e-3
                self._lowest[place], self._highest[place] = seen["lowest"] - margin, seen["highest"] + margin

    def add(self, examples: Examples, unknown: np.ndarray) -> None:
        """`unknown` counts each row's values that have no row in the table, by id column and then by bag column."""
        schema, dense_count = self._schema, len(self._schema.dense)
        weights = examples.weights[:, 0].astype(np.float64) if examples.weights.size else np.ones(len(examples))
        missing = missing_by_column(schema, examples)
        outside = ((examples.dense < self._lowest) | (examples.dense > self._highest)) & ~examples.missing
        outside_sums, present_sums = (np.einsum("r,rc->c", weights, part) for part in (outside, ~examples.missing))
        for number, place in enumerate(schema.dense_places.values()):
            self._strange[number] += outside_sums[place].sum()
            self._present[number] += present_sums[place].sum()
        is_filled = ~missing[:, dense_count:]
        counts = np.concatenate([is_filled[:, : len(schema.ids)], examples.bags.lengths], 1)
        self._strange[dense_count:] += np.einsum("r,rc->c", weights, unknown * is_filled)
        self._present[dense_count:] += np.einsum("r,rc->c", weights, counts)
        self._missing += np.einsum("r,rc->c", weights, missing)
        self._all_unknown += float((unknown.sum(1) * weights).sum())
        self._all_values += float((examples.ids_by_row * weights).sum())
        self._weight, self.rows = self._weight + float(weights.sum()), self.rows + len(examples)

    def unknown_share(self) -> float:
        """Over all columns. A missing id is a value here."""
        return self._all_unknown / self._all_values if self._all_values else 0.0

    def shares(self) -> dict[str, dict[str, float]]:
        """The shares of unknown and of distant values are among those that are not missing."""
        shares = {}
        for number, name in enumerate(self._names):
            kind = "out_of_range_share" if number < len(self._schema.dense) else "unknown_share"
            missing = float(self._missing[number] / (self._weight or 1))
            shares[name] = {"missing_share": missing, kind: float(self._strange[number] / (self._present[number] or 1))}
        return shares

    def warnings(self, where: str = "") -> Iterator[str]:
        """`where` follows the column's name."""
        for name, shares in self.shares().items() if self.rows >= _ROWS_TO_JUDGE else ():
            for kind in ("missing", "unknown"):
                share, before = shares.get(f"{kind}_share", 0), self._profile.get(name, {}).get(f"{kind}_share")
                usual = _WITHOUT_PROFILE if before is None else before
                if share > 0.5 and (share > usual + _RISE or share == 1 > usual + _RISE / 2):
                    in_training = "" if before is None else f", against {before:.0%} in training"
                    yield f"{name!r}{where} is {kind} in {share:.0%} of its values{in_training}."
            if (share := shares.get("out_of_range_share", 0)) > _RISE:
                yield f"{name!r}{where} is outside its training range in {share:.0%} of its values."
