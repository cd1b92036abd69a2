"""What a model gains by going on: KuaiRand hour by hour, and a week in which columns come and go.

ONE_EMBEDDING_TEST_DATA names a folder that holds `kuairand`, with its files `train.parquet` and `test.parquet`.
"""

import contextlib
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import one_embedding as flow
from one_embedding import cli, train
from one_embedding.ops.metrics import area_under_curve

from .following import land, training
from .harness import print_header, print_row

_OTHER_TARGETS = ["long_view", "is_like", "play_time_ms"]
_NUMBERS = ["duration_ms", "follow_user_num", "fans_user_num", "register_days"]
_ARRIVES, _GOES = "duration_ms", "register_days"
_ROLES = {"label": "is_click", "time": "time"}


def auc(log, predictions):
    return f"{area_under_curve(predictions[log.is_click == 1], predictions[log.is_click == 0]):.4f}"


def hour_by_hour(folder, past, future):
    """Each hour is scored by the export as it is before that hour's file lands."""
    train.fit(past, folder / "frozen", refit=True, dense=_NUMBERS, publish=folder / "live", **_ROLES)
    (folder / "logs").mkdir()
    flags = ["--follow", "--init-from", folder / "frozen", "--publish", folder / "live", "--checkpoint-every", 1]
    live, predictions = flow.load_model(folder / "live"), []
    with training(folder / "logs", folder / "following", *flags) as trainer:
        for number, (_, hour) in enumerate(future.groupby(future.time.dt.floor("h")), 1):
            predictions.append(pd.Series(live.predict(hour), hour.index))
            land(pa.Table.from_pandas(hour, preserve_index=False), folder / f"logs/{number}.parquet")
            trainer.wait_for(lambda number=number: len(trainer.covered()) == number)
        trainer.stop()
    print_header("On the test days", "AUC")
    print_row("frozen at the end of train", auc(future, flow.load_model(folder / "frozen").predict(future)))
    print_row("learning each hour", auc(future, pd.concat(predictions).sort_index().to_numpy()))


def changing_week(folder, log):
    """Each day's model is judged on the next day. The rival starts again whenever the columns change."""
    days, live = [day for _, day in log.groupby(log.time.dt.date)][:8], folder / "week"
    print_header("Trained up to day", "Next day's AUC, going on", "Starting again")
    for number, (day, next_day) in enumerate(itertools.pairwise(days), 1):
        day = day.drop(columns=[*[_ARRIVES] * (number < 3), *[_GOES] * (number >= 4)])
        afresh = {"dense": [name for name in _NUMBERS if name in day], "refit": True, **_ROLES}
        change = {3: {"add_columns": _ARRIVES, "dense": _ARRIVES}, 4: {"drop_columns": _GOES}}.get(number, {})
        own, rival = folder / f"own-{number}", folder / f"rival-{number}"
        train.fit(day, own, **afresh if number == 1 else {"init_from": folder / f"own-{number - 1}", **change})
        train.fit(day, rival, **afresh if number == 1 or change else {"init_from": folder / f"rival-{number - 1}"})
        delta = [["export", own, "--since", live, "--out", own / "delta"], ["table", "apply", live, own / "delta"]]
        for command in [["export", own, "--format", "serving", "--out", live]] if number == 1 else delta:
            with contextlib.redirect_stdout(None):
                cli.app(list(map(str, command)), standalone_mode=False)
        served = flow.load_model(live).predict(next_day)
        np.testing.assert_allclose(served, flow.load_model(own).predict(next_day), atol=1e-6)
        print_row(number, auc(next_day, served), auc(next_day, flow.load_model(rival).predict(next_day)))


def main():
    data = Path(os.environ["ONE_EMBEDDING_TEST_DATA"], "kuairand")
    past, future = (
        pd.read_parquet(data / f"{part}.parquet").drop(columns=_OTHER_TARGETS) for part in ("train", "test")
    )
    with tempfile.TemporaryDirectory() as folder:
        hour_by_hour(Path(folder), past, future)
        changing_week(Path(folder), past)


if __name__ == "__main__":
    main()
