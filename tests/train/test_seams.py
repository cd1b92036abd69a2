"""A task, a data format or an option is added in one place."""

import dataclasses
import inspect
import tomllib
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pytest
import typer
import typer.testing

import one_embedding as flow
from one_embedding import train
from one_embedding._options import check_options, option, options_of, whole
from one_embedding.cli.options import with_options
from one_embedding.data import formats, values
from one_embedding.data.chunks import Chunk, Piece, Source
from one_embedding.embedding.stores import ENGINES
from one_embedding.train import options, tasks
from one_embedding.train.models import MODELS
from one_embedding.train.optimizers import OPTIMIZERS, SCHEDULES


class SquaredErrors:
    def __init__(self):
        self.total = self.weight = 0.0

    def add(self, outputs, targets, weights=1.0, groups=None):
        self.total += float(np.sum((outputs - targets) ** 2))
        self.weight += len(targets)

    def result(self):
        return {"label": {"mse": self.total / self.weight}}


class Regression:
    """A toy. A real one would be chosen by an option, weigh its loss, and refuse missing targets."""

    new_metrics = SquaredErrors
    charts: ClassVar = {"mse": "Squared error"}

    def __init__(self, settings, schema, own_loss=None):
        pass

    @staticmethod
    def suits(settings):
        return True

    @staticmethod
    def target_reader(settings):
        return lambda chunk, labels: [values.numbers(chunk, label.column) for label in labels]

    def prior(self, sample):
        return sample.labels.mean(0)

    def as_trained(self, outputs):
        return outputs

    def loss(self, outputs, targets, weights):
        return (outputs - targets).square().mean()

    def lifts(self, counts, sums):
        return [counts * 0]

    def predicted(self, outputs):
        return outputs

    def mean_loss(self, by_label):
        return by_label["label"]["mse"]

    watched = mean_loss

    def harm(self, before, after):
        return "mse", self.mean_loss(after) - self.mean_loss(before)

    def warn_of_targets(self, sums, rows):
        return iter(())

    def explain_figures(self, by_label):
        return iter(())


def test_a_registered_task_trains_stops_reports_and_serves(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "TASKS", [Regression, *tasks.TASKS])
    log, run = tmp_path / "log.csv", tmp_path / "run"
    log.write_text("label,item\n" + "12.5,hat\n14,sock\n" * 500)
    results = train.fit(log, run, model="lr", lr=0.05, eval=log, checkpoint_every=20)
    assert max(results["valid_mse"], results["mse"]) < 0.01 and "auc" not in results
    assert flow.load_model(run).predict({"item": ["hat", "sock"]}) == pytest.approx([12.5, 14], abs=0.1)
    report = (run / "report.html").read_text()
    assert "Squared error" in report and "Calibration" not in report


class TomlSource(Source):
    endings = frozenset({".toml"})

    def __init__(self, path, form):
        self.path, self.form, self._table = path, form, pa.table(tomllib.loads(path.read_text()))
        self.names = self._table.column_names

    @staticmethod
    def recognises(first_line):
        return False

    def count_rows(self):
        return len(self._table)

    def pieces(self, columns, numeric=(), is_wanted=None):
        yield Piece(len(self._table), lambda: Chunk(self._table.select(columns), lambda row: f"row {row}"))


def test_a_registered_data_format_trains_and_scores(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "TEXT_FORMATS", [TomlSource, *formats.TEXT_FORMATS])
    (tmp_path / "log.toml").write_text(f"label = {[1, 0] * 300}\nitem = {[3, 4] * 300}")
    train.fit(tmp_path / "log.toml", tmp_path / "run", model="lr")
    assert train.evaluate(tmp_path / "run", tmp_path / "log.toml")["auc"] == 1


def test_one_declaration_gives_a_flag_its_help_and_its_check(monkeypatch):
    @dataclasses.dataclass
    class More:
        hidden_layers: int = option(3, "How deep.", check=whole(1))

    monkeypatch.setitem(options.SECTIONS, "More", More)
    app, runner = typer.Typer(), typer.testing.CliRunner()

    @app.command()
    @with_options("hidden_layers")
    def show(**given):
        print(given)

    assert runner.invoke(app, ["--hidden-layers", "5"]).output == "{'hidden_layers': 5}\n"
    assert "How deep. Default: 3." in runner.invoke(app, ["--help"]).output
    with pytest.raises(ValueError, match="--hidden-layers must be an integer of at least 1, but got 0"):
        check_options(More(0))


def test_a_switch_among_the_settings_is_not_given_by_its_absence(monkeypatch):
    """Or else `--init-from` would turn it off."""

    @dataclasses.dataclass
    class Settings:
        ranks_items: bool = option(False, "Another task.")

    monkeypatch.setitem(options.SECTIONS, "Model", Settings)
    monkeypatch.setattr("one_embedding.cli.options.Settings", Settings)
    app, runner = typer.Typer(), typer.testing.CliRunner()

    @app.command()
    @with_options("ranks_items")
    def show(**given):
        print(given["ranks_items"])

    assert [runner.invoke(app, flags).output for flags in ([], ["--ranks-items"])] == ["None\n", "True\n"]


def test_fit_shows_every_option_and_their_help_names_every_choice():
    declared = {one.name: one for section in options.SECTIONS.values() for one in options_of(section)}
    assert declared.keys() < inspect.signature(train.fit).parameters.keys()
    assert all(f"{name}: {one.description}" in train.fit.__doc__ for name, one in declared.items())
    for name, choices in {"model": MODELS, "optimizer": OPTIMIZERS, "schedule": SCHEDULES, "engine": ENGINES}.items():
        assert set(choices) <= set(declared[name].help.replace(",", " ").replace(".", " ").split())
