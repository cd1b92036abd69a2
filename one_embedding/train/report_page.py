"""The page of a run's report. It fetches nothing, and runs no script."""

from collections.abc import Iterator
from html import escape
from importlib import resources
from typing import Any

from .._options import flag, options_only_for
from .charts import Series, chart, section, table
from .figures import slice_table, trial_table
from .options import NEED_THE_TOTAL, Settings
from .run import Run

_TITLES = {
    "auc": "AUC", "group_auc": "AUC within groups", "logloss": "Log loss", "calibration": "Calibration",
    "rmse": "RMSE", "mae": "Mean absolute error", "own_loss": "Own loss",
    "recall": "Recall at 10", "ndcg": "NDCG at 10", "coverage": "Coverage", "popular_recall": "Recall by popularity",
    "popular_ndcg": "NDCG by popularity",
}  # fmt: skip
_NAMED_FILES = 3


def _titled(header: list[str]) -> list[str]:
    return [_TITLES.get(name, name.capitalize()) for name in header]


def _setting_text(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or "off"
    return f"{value:g}" if isinstance(value, float) else str(value)


class Page:
    def __init__(self, run: Run, records: list[dict[str, Any]]) -> None:
        self._run, self._records, self._results = run, records, run.results or {}
        validation = {name[6:]: value for name, value in self._results.items() if name.startswith("valid_")}
        recent = {name[7:]: value for name, value in self._results.items() if name.startswith("recent_")}
        self._place = "rows" if run.is_stream else "epoch"  # of a point on a curve
        parts = {"Validation": validation, "Recent": recent, "Test": self._results if "rows" in self._results else {}}
        self._scores = {title: figures for title, figures in parts.items() if figures}

    def _of_kind(self, kind: str) -> list[dict[str, Any]]:
        return [record for record in self._records if record["kind"] == kind]

    def _of_label(self, figures: dict[str, Any], label: str) -> dict[str, Any]:
        return figures.get("labels", {label: figures}).get(label, {})

    def _for_label(self, title: str, label: str) -> str:
        return title if len(self._run.schema.labels) == 1 else f"{title}: {label}"

    def html(self) -> str:
        run, results = self._run, self._results
        files = [name for name, _ in run.data[:_NAMED_FILES]]
        more = f" and {len(run.data) - _NAMED_FILES:,} more" if len(run.data) > _NAMED_FILES else ""
        title = escape(f"{run.settings.model} for {', '.join(run.schema.labels)}")
        epochs = "one epoch" if results["epochs"] == 1 else f"{results['epochs']:g} epochs"
        length = f"{results['steps']:,} steps" if run.is_stream else f"{epochs} and {results['steps']:,} steps"
        size = f"The table has {results['table_rows']:,} rows." if "table_rows" in results else "It is still training."
        summary = escape(
            f"Trained on {results['train_rows']:,} rows of {', '.join(files)}{more}, for "
            f"{length}, in {results['seconds']:,.1f} s. {size}"
        )
        parts = [self._warnings, self._headline, self._curves, self._calibration, self._importance, self._files]
        sections = "".join(text for part in [*parts, self._trials, self._details] for text in part())
        style = resources.files(__package__).joinpath("report.css").read_text()
        return (
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
            f"<title>{title}</title><style>{style}</style><header><h1>{title}</h1><p>{summary}</p></header>"
            f"<main>{sections}</main></html>"
        )

    def _warnings(self) -> Iterator[str]:
        warnings = [*self._results.get("warnings", ())]
        warnings += [f"In the test data: {warning}" for warning in self._results.get("eval_warnings", ())]
        if warnings:
            items = "".join(f"<li>{escape(warning)}</li>" for warning in warnings)
            yield section("Warnings", f"<ul>{items}</ul>", style="wide warnings")

    def _headline(self) -> Iterator[str]:
        notes = {
            "Validation": "Validation chose the model, so its figures flatter it slightly.",
            "Recent": f"The last {self._results.get('recent_rows', 0):,} rows were each scored before their update.",
            "Test": f"The test data, {self._results.get('rows', 0):,} rows, chose nothing.",
        }
        if self._run.settings.refit:
            notes["Validation"] = "Validation chose the model, which then trained on those rows too."
        for label in self._run.schema.labels if self._scores else ():
            by_part = {title: self._of_label(figures, label) for title, figures in self._scores.items()}
            names = [name for name in _TITLES if any(name in figures for figures in by_part.values())]
            rows = [[title, *(figures.get(name) for name in names)] for title, figures in by_part.items()]
            note = " ".join(notes[title] for title in by_part)
            yield section(self._for_label("Results", label), table(["", *_titled(names)], rows), note, "wide headline")

    def _curves(self) -> Iterator[str]:
        best = [point["epoch"] for point in self._of_kind("valid") if point["step"] == self._results["best_step"]]
        marks = {"best step": best[0]} if best else {}
        saved_at = self._results["epochs"]
        if best and self._run.settings.refit:
            marks["refit of the best"] = self._of_kind("valid")[-1]["epoch"]
        elif best:
            saved_at = best[0]
        test = (
            [{**self._scores["Test"], "epoch": saved_at, "rows": self._results["train_rows"]}]
            if "Test" in self._scores
            else []
        )
        for label in self._run.schema.labels:
            for figure, title in self._run.training_task.charts.items():
                series = [
                    Series(
                        "training, before each update", self._points(self._of_kind("train"), label, figure), "faint"
                    ),
                    Series("validation", self._points(self._of_kind("valid"), label, figure), "valid"),
                    Series("test", self._points(test, label, figure), "test", is_joined=False),
                ]
                yield chart(self._for_label(title, label), self._place, series, marks)

    def _points(self, records: list[dict[str, Any]], label: str, figure: str) -> list[tuple[float, float]]:
        points = ((record[self._place], self._of_label(record, label).get(figure)) for record in records)
        return [(float(epoch), value) for epoch, value in points if value is not None]

    def _calibration(self) -> Iterator[str]:
        kinds = ("valid_calibration", "calibration") if "Test" in self._scores else ("calibration", "")
        for label in self._run.schema.labels:
            validation, test = (
                [(point["predicted"], point["observed"]) for point in self._of_kind(kind) if point["label"] == label]
                for kind in kinds
            )
            if top := max((value for point in [*validation, *test] for value in point), default=0):
                ideal = Series("ideal", [(0.0, 0.0), (top, top)], "faint")
                series = [ideal, Series("validation", validation, "valid"), Series("test", test, "test")]
                note = "The observed rate of rows that were given each prediction."
                yield chart(self._for_label("Calibration", label), "predicted rate", series, {}, note)

    def _importance(self) -> Iterator[str]:
        if records := self._of_kind("importance"):
            figure = _TITLES.get(records[0]["figure"], records[0]["figure"])
            rows = [(record["column"], round(record["harm"], 4)) for record in records]
            note = f"How much worse the validation {figure} is when a column is shuffled among the rows."
            yield section("Importance", table(["Column", figure], rows, [harm for _, harm in rows]), note)

    def _files(self) -> Iterator[str]:
        if "files" in self._results:
            header, rows = slice_table("file", self._results["files"])
            yield section("Test files", table(_titled(header), rows), style="wide")

    def _trials(self) -> Iterator[str]:
        if not (trials := self._of_kind("trial")):
            return
        header, rows = trial_table(trials)
        judged = "ndcg" if self._run.is_retrieval else self._run.settings.stop_on or "logloss"
        place = header.index(judged) if judged in header else 2
        series = [
            Series(state, [(row[0], row[place]) for row in rows if row[1] == state and row[place]], style, False)
            for state, style in (("pruned", "faint"), ("finished", "valid"), ("best", "test"))
        ]
        yield chart(f"{_titled(header)[place]} of each trial, on validation", "trial", series, {})
        note = "Figures are of validation. Settings are those that differ from the first trial's."
        yield section("Trials", table(_titled(header), rows), note, "wide")

    def _details(self) -> Iterator[str]:
        chosen = self._run.sized_by_data or ()
        idle = ["valid", *options_only_for("ranking", Settings)] if self._run.is_retrieval else []
        idle += NEED_THE_TOTAL if self._run.is_stream else ()
        settings = [
            (flag(name), _setting_text(value), "by default" if name in chosen else "")
            for name, value in vars(self._run.settings).items()
            if value is not None and name not in idle
        ]
        yield section("Settings", table(["Option", "Value", ""], settings), style="settings")
        if columns := [(one["name"], one["values"], one["rows"]) for one in self._of_kind("column")]:
            body = table(["Column", "Values", "Rows"], columns, [rows for *_, rows in columns])
            yield section("Columns", body, "Rare values share one row. Counts above 4,096 are estimates.")
        times = {record["part"]: record["seconds"] for record in self._of_kind("time")}
        body = table(["Part", "Seconds"], [(part, f"{value:,.1f}") for part, value in times.items()], [*times.values()])
        if len(tiers := self._of_kind("tier")) > 1:
            rows = [
                (f"{tier['tier']} cache" if "budget_bytes" in tier else tier["tier"], tier["rows"], tier["hit_rate"])
                for tier in tiers
            ]
            body += "<br>" + table(["Tier", "Rows", "Hit rate"], rows)
        yield section("Time", body)
