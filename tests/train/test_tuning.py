"""The command `tune`."""

import sys
import tomllib

import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding.train import tuning
from one_embedding.train.scorer import Scorer
from one_embedding.train.search import Search, Trial, is_poor
from tests.support import assert_equal
from tests.train.test_real_work import make_log

OPTIONS = {"dense": "age", "ignore": "seen,bought,importance", "epochs": 2, "dim": 4, "hidden": "8"}
FLAGS = [word for name, value in OPTIONS.items() for word in (f"--{name}", value)]
LOG = make_log(800, 0)


def tried(results):
    return [{name: value for name, value in trial.items() if name != "seconds"} for trial in results["trials"]]


def test_the_best_trial_becomes_the_run_and_its_options_make_it_again(command, shop, tmp_path):
    run, line = tmp_path / "run", ["tune", shop / "train.csv", "--out", tmp_path / "run", *FLAGS]
    results = command(*line, "--trials", 8, "--refit", "--eval", shop / "test.csv")
    (best,) = (trial for trial in results["trials"] if trial["state"] == "best")
    assert results["valid_logloss"] == best["valid_logloss"] == min(t["valid_logloss"] for t in results["trials"])
    assert len({str(trial["settings"]) for trial in results["trials"]}) == 8
    assert not best["settings"].keys() & OPTIONS.keys()
    assert tomllib.loads((run / "best.toml").read_text())["dim"] == 4
    assert "Trials" in (run / "report.html").read_text()
    command("train", shop / "train.csv", "--config", run / "best.toml", "--out", tmp_path / "again")
    assert_equal(*(flow.load_model(folder).predict(LOG) for folder in (run, tmp_path / "again")))

    assert "Add trials with --resume" in command.error(*line, "--refit")
    assert "differs in --refit" in command.error(*line, "--resume")
    table = command.text(*line, "--refit", "--resume", "--trials", 9)
    assert "defaults" in table and "\n9 " in table
    command("train", shop / "train.csv", "--out", run, *FLAGS, "--overwrite")
    assert not (run / "best.toml").exists()
    assert "Choose another --out" in command.error(*line, "--resume")


def test_a_search_that_dies_goes_on_as_if_it_had_not(tmp_path, monkeypatch):
    class Death(BaseException):
        pass

    def add_or_die(search, trial):
        if len(search.trials) == last:
            raise Death
        add(search, trial)

    whole, add = train.tune(LOG, tmp_path / "whole", trials=9, **OPTIONS), Search.add
    with monkeypatch.context() as patch:
        patch.setattr(Search, "add", add_or_die)
        for last in (0, 3, 7):  # noqa: B007
            with pytest.raises(Death):
                train.tune(LOG, tmp_path / "run", trials=9, **OPTIONS)
    with pytest.raises(FileExistsError, match="holds a search"):
        train.fit(LOG, tmp_path / "run", **OPTIONS)
    assert tried(train.tune(LOG, tmp_path / "run", trials=9, **OPTIONS)) == tried(whole)


def test_the_test_data_is_scored_once_by_the_final_model(tmp_path, monkeypatch):
    def figures_and_count(*args):
        def counted():
            for examples in args[1]:
                sizes.append(len(examples))
                yield examples

        return figures(args[0], counted(), *args[2:])

    sizes, figures = [], Scorer.figures
    monkeypatch.setattr(Scorer, "figures", figures_and_count)
    train.tune(LOG, tmp_path / "run", trials=3, eval=make_log(333, 1), **OPTIONS)
    assert sizes.count(333) == 1 and sizes[-1] == 333


def test_a_trial_that_trails_the_others_is_pruned(tmp_path, monkeypatch):
    searches = []
    monkeypatch.setattr(tuning, "is_poor", lambda asked, trial: False)
    monkeypatch.setattr(Search, "_save", lambda search: searches.append(search))
    train.tune(LOG, tmp_path / "run", trials=3, **OPTIONS)
    for watched, expected in (([(1, 9.0)], True), ([(1, 0.01)], False), ([(0.25, 9.0)], False)):
        assert is_poor(searches[0].ask(), Trial({}, watched=watched)) == expected
    verdicts = iter([False] * 8 + [True] * 9)
    monkeypatch.setattr(tuning, "is_poor", lambda asked, trial: next(verdicts))
    results = train.tune(LOG, tmp_path / "pruned", trials=2, **OPTIONS)
    assert [trial["state"] for trial in results["trials"]] == ["best", "pruned"]


def test_a_time_limit_still_lets_one_trial_finish(tmp_path):
    assert len(train.tune(LOG, tmp_path / "run", minutes=1e-6, **OPTIONS)["trials"]) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"valid": 0}, "needs validation"), ({"trials": 0}, "--trials"), ({"minutes": float("nan")}, "--minutes")],
)
def test_what_cannot_be_tuned_is_refused_and_leaves_nothing(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        train.tune(LOG, tmp_path / "run", **OPTIONS, **options)
    assert not (tmp_path / "run").exists()


def test_a_folder_of_other_files_is_refused_before_any_trial(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(FileExistsError, match="is not a run"):
        train.tune(LOG, tmp_path, **OPTIONS)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_without_optuna_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match=r"one-embedding\[tune\]"):
        train.tune(LOG, tmp_path / "run")
