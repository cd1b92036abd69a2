import datetime

import numpy as np
import pytest

from one_embedding import train

ROLES = {"history": "seen:item", "multi": "tags", "time": "at", "rates": "user,item", "dense_bins": 8}


def make_records(count, seed):
    """Rows with every kind of column, and with rare and missing values."""
    random, start = np.random.default_rng(seed), datetime.datetime(2024, 3, 4, tzinfo=datetime.UTC)
    records = []
    for _ in range(count):
        item = int(random.integers(60))
        records.append({
            "label": int(random.random() < (0.2 if item % 2 else 0.7)),
            "user": f"u{random.integers(700)}" if random.random() < 0.95 else None,
            "item": item,
            "city": str(random.choice(["Zürich", " Oslo", "true", "2.50", "1e-05", "2024-03-04"])),
            "price": float(random.lognormal(0, 3)) if random.random() < 0.9 else None,
            "taste": random.normal(size=3).tolist(),
            "tags": [f"t{tag}" for tag in random.integers(700, size=random.integers(4))],
            "seen": random.integers(90, size=random.integers(70)).tolist(),
            "at": (start + datetime.timedelta(minutes=int(random.integers(10**4)))).isoformat(),
        })  # fmt: skip
    return records


@pytest.fixture(scope="session")
def live(command, tmp_path_factory):
    """A serving export of a model with every kind of column. Its run lies beside it."""
    folder = tmp_path_factory.mktemp("served")
    train.fit(make_records(1000, 0), folder / "run", model="din", epochs=1, **ROLES)
    command("export", folder / "run", "--format", "serving", "--out", folder / "live")
    return folder / "live"
