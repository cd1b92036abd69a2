"""The whole job in miniature, on a synthetic log."""

from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.csv

from .._io.progress import Progress
from ..data.output import LOG_FORMATS, write_tables
from ..data.roles import Roles
from ..data.synthetic import synthetic_log
from ..data.synthetic_events import synthetic_events
from ..export.exporting import export
from ..export.request import ExportRequest
from ..export.runs import RUN_TABLE
from ..transport.group import Group
from .job import train
from .options import Machine
from .plans import Job
from .retrieval import commands
from .scoring import Scoring, evaluate, predict

_ITEMS, _MOST_USERS = 500, 4000


def synthesize(out: Path, rows: int, seed: int, progress: Progress) -> dict[str, Any]:
    def tables() -> Any:
        for table in synthetic_log(rows, seed):
            yield table
            progress.advance(len(table))

    progress.start(f"writing {out.name}", rows)
    write_tables(out, LOG_FORMATS, tables())
    return {"rows": rows, "out": str(out)}


def _recommend(folder: Path, users: int, machine: Machine, group: Group, progress: Progress) -> dict[str, Any]:
    """Generate events, train on them, and recommend."""
    events, run, out = folder / "events.parquet", folder / "recommender", folder / "recommendations.csv"
    table = synthetic_events(users, _ITEMS, 0)
    group.on_one_rank("the demo", lambda: write_tables(events, LOG_FORMATS, [table]))
    roles = Roles(user="user", item="item", time="step")
    results = train(
        Job([events], run, group, {"epochs": 3, "dim": 32, "lr": 0.005}, roles=roles, machine=machine), progress
    )

    def first_users_items() -> dict[str, Any]:
        commands.recommend(run, commands.Asking([events], k=5), out, progress)
        had = table.filter(pc.field("user") == 0)["item"]
        return {"history": had.to_pylist(), "recommended": pyarrow.csv.read_csv(out)["item"][:5].to_pylist()}

    figures = {name: results[f"valid_{name}"] for name in ("recall", "popular_recall")}
    return figures | group.on_one_rank("the demo", first_users_items)


def demo(folder: Path, rows: int, machine: Machine, group: Group, progress: Progress) -> dict[str, Any]:
    """Generate logs, train, evaluate, save, reload, predict and export, and then recommend, all inside `folder`."""
    train_log, test_log, run = folder / "train.parquet", folder / "test.parquet", folder / "run"
    group.on_one_rank("the demo", lambda: synthesize(train_log, rows, 0, progress))
    group.on_one_rank("the demo", lambda: synthesize(test_log, max(rows // 5, 1), 1, progress))
    results = train(Job([train_log], run, group, {"epochs": 1}, machine=machine, eval_data=[test_log]), progress)
    del results["run"], results["columns"]
    progress.note("Reloading the saved model.")
    scoring = Scoring(run, [test_log], machine, group)
    reloaded = evaluate(scoring, progress)
    if reloaded["logloss"] != results["logloss"]:
        raise RuntimeError(f"The reloaded model's loss is {reloaded['logloss']}, not {results['logloss']}.")
    predict(scoring, folder / "predictions.csv", ["label"], progress)
    exported = group.on_one_rank(
        "the demo", lambda: export(ExportRequest(run / RUN_TABLE, folder / "embeddings.parquet"), progress)
    )
    results |= {"reloaded_auc": reloaded["auc"], "exported_rows": exported["rows"]}
    users = min(max(rows // 20, 10), _MOST_USERS)
    return {**results, "recommendations": _recommend(folder, users, machine, group, progress)}
