import numpy as np
import pyarrow as pa

from one_embedding import hash_keys
from one_embedding.export.version import Version
from one_embedding.store.rows import Rows
from one_embedding.train.run import FinishedRun
from tests.support import sorted_rows

# With these, the totals behind the rates count how often each value of `part` was trained on.
COUNTING = {"model": "fm", "dim": 4, "admit_after": 1, "batch_size": 64, "lr": 0.02}
FLAGS = [word for name, value in COUNTING.items() for word in (f"--{name.replace('_', '-')}", value)]


def make_log(rows, part, seed=None):
    random = np.random.default_rng(part if seed is None else seed)
    items, prices = random.integers(40, size=rows), random.uniform(1, 9, rows).round(2)
    labels = random.random(rows) < np.where(items % 2, 0.15, 0.85)
    users = [f"u{user}" for user in random.integers(100 * part, 100 * part + 200, rows)]
    return pa.table({"label": labels * 1, "part": [f"p{part}"] * rows, "user": users, "item": items, "price": prices})


def times_trained(run, parts):
    totals = sorted_rows(FinishedRun.open(run).totals)
    counts = dict(zip(totals.keys.tolist(), totals.values[:, 0].tolist(), strict=True))
    return [counts.get(key, 0) for key in hash_keys("part", [f"p{part}" for part in parts]).tolist()]


def assert_is_export_of(live, run, command):
    """It has the bits of a whole export that is made now."""
    whole, found = live.with_name("whole"), Version.open(live, verified=True)
    int8 = ["--int8"] * (found.index.encoding == "int8")
    command("export", run, "--format", "serving", "--out", whole, "--overwrite", *int8)
    expected = Version.open(whole)
    rows, wanted = (Rows.join(list(version.scan())) for version in (found, expected))
    np.testing.assert_array_equal(rows.keys, wanted.keys)
    assert rows.values.tobytes() == wanted.values.tobytes() == found.read_stored(rows.keys[:, None])[0].tobytes()
    assert (found.dense, found.rows, found.index.model) == (expected.dense, expected.rows, expected.index.model)
    assert found.index.snapshot_id == expected.index.snapshot_id
