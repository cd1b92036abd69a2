"""OneFlow keeps SmartDecayAdam's last step inside the row: after the moments, as an aligned int64."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from ...kernels import codes
from ..rows import Rows
from .snapshot import RowSource

FIELDS = ("lazy_exp_avg", "lazy_exp_avg_sq")


def packed_width(dim: int) -> int:
    return 3 * dim + dim % 2 + 2


def packed(rows: Rows) -> Rows:
    values = np.zeros((len(rows.keys), packed_width(rows.values.shape[1] // 3)), np.float32)
    values[:, : rows.values.shape[1]] = rows.values
    values.view(np.int64)[:, -1] = rows.usage[:, codes.LAST_STEP]
    return rows._replace(values=values)


class Unpacked:
    """A source of such rows, in our layout. The table's step is taken to be the latest row's."""

    def __init__(self, source: RowSource, dim: int) -> None:
        self._source, self._dim, self.label, self.rows = source, dim, source.label, source.rows
        step = max((int(rows.usage[:, codes.LAST_STEP].max()) for rows in self.scan()), default=0)
        self.description = dataclasses.replace(source.description, dim=dim, state=FIELDS, dim_is_known=True, step=step)

    def scan(self) -> Iterator[Rows]:
        for rows in self._source.scan():
            steps = np.ascontiguousarray(rows.values).view(np.int64)[:, -1]
            if ((steps < 0) | (steps > codes.MAX_USAGE)).any():
                raise ValueError(f"{self.label} has SmartDecayAdam's width, but its rows do not end in a step.")
            rows.usage[:, codes.LAST_STEP] = steps
            yield rows.cut_to(3 * self._dim)

    replay = scan
