import pytest

import one_embedding as flow
from tests.support import (
    EDGE_KEYS,
    new_table,
    step,
)


@pytest.fixture
def path(tmp_path):
    """A table whose snapshot `new` has 3 rows more than `old`, and 10 changed."""
    with new_table(tmp_path / "table") as table:
        optimizer = flow.optim.Adagrad(table.parameters(), lr=0.5)
        step(table, optimizer, [*EDGE_KEYS, *range(2, 97)])
        table.save_snapshot("old")
        step(table, optimizer, range(87, 100))
        table.save_snapshot("new")
    return tmp_path / "table"
