"""The whole job in miniature, on a synthetic log."""

from pathlib import Path
from typing import Any

from .._io.progress import Progress
from ..data.output import LOG_FORMATS, write_tables
from ..data.synthetic import synthetic_log
from ..export.exporting import export
from ..export.request import ExportRequest
from ..export.runs import RUN_TABLE
from ..transport.group import Group
from .job import train
from .options import Machine
from .planning import Job
from .scoring import Scoring, evaluate, predict


def synthesize(out: Path, rows: int, seed: int, progress: Progress) -> dict[str, Any]:
    def tables() -> Any:
        for table in synthetic_log(rows, seed):
            yield table
            progress.advance(len(table))

    progress.start(f"writing {out.name}", rows)
    write_tables(out, LOG_FORMATS, tables())
    return {"rows": rows, "out": str(out)}


def demo(folder: Path, rows: int, machine: Machine, group: Group, progress: Progress) -> dict[str, Any]:
    """Generate logs, train, evaluate, save, reload, predict and export, all inside `folder`."""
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
    return {**results, "reloaded_auc": reloaded["auc"], "exported_rows": exported["rows"]}
