import pandas as pd
import pytest

from one_embedding import train
from one_embedding.data.synthetic_events import synthetic_events, synthetic_items

ROLES = {"user": "user", "item": "item", "time": "step"}
SMALL = {**ROLES, "dim": 16, "negatives": 32, "lr": 0.01, "batch_size": 64}


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]


def make_events(users=600, items=200, seed=0):
    events = synthetic_events(users, items, seed).to_pandas()
    return events.assign(user="u" + events.user.astype(str), item="i" + events.item.astype(str))


def make_items(items=200):
    table = synthetic_items(items).to_pandas()
    return table.assign(item="i" + table.item.astype(str))


def items_of(recommendations):
    return [item for item, _ in recommendations]


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A folder with events.csv, each user's last event in test.csv, items.csv, and a `run` of sasrec."""
    folder, events = tmp_path_factory.mktemp("shop"), make_events()
    is_last = ~events.duplicated("user", keep="last")
    events[~is_last].to_csv(folder / "events.csv", index=False)
    events[is_last].to_csv(folder / "test.csv", index=False)
    make_items().to_csv(folder / "items.csv", index=False)
    train.fit(folder / "events.csv", folder / "run", epochs=6, **SMALL)
    return folder


@pytest.fixture(scope="session")
def histories(shop):
    return pd.read_csv(shop / "events.csv").groupby("user", sort=False).item.agg(list).to_dict()
