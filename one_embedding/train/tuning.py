"""The command `tune`: trials in a scratch folder, and then the best of them again, as an ordinary run."""

import dataclasses
import json
import math
import shutil
import time
from dataclasses import dataclass
from typing import Any

from .._io.locks import locked
from .._io.progress import Progress
from .._options import flag
from . import planning
from .job import train
from .options import Control
from .plans import Job, Plan
from .run_folder import SEARCH, RunFolder
from .search import Search, Trial, is_poor, read_search
from .search_space import SearchSpace, Values

_DEFAULT_TRIALS = 20
_FINAL_RUN_SHARE = 1.3  # of its trial's time, since it also refits, measures importance and evaluates


class _PrunedError(Exception):
    pass


@dataclass(frozen=True)
class Budget:
    trials: int | None
    minutes: float | None

    def __post_init__(self) -> None:
        if self.trials is not None and (not isinstance(self.trials, int) or self.trials < 1):
            raise ValueError(f"--trials must be an integer of at least 1, but got {self.trials!r}.")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise ValueError(f"--minutes must be above 0, but got {self.minutes!r}.")

    def share_spent(self, search: Search, running_seconds: float = 0.0) -> float:
        """Time is kept back for the final run, and none runs out before some trial has finished."""
        trials = self.trials or (math.inf if self.minutes else _DEFAULT_TRIALS)
        if search.best is None:
            return len(search.trials) / min(trials, _DEFAULT_TRIALS)
        seconds = sum(trial.seconds for trial in search.trials) + search.best.seconds * _FINAL_RUN_SHARE
        return max(len(search.trials) / trials, (seconds + running_seconds) / 60 / (self.minutes or math.inf))


def _subject(job: Job, plan: Plan) -> dict[str, Any]:
    """Return all that decides a trial's result, apart from the values that are tried."""
    options = {**job.given, **job.reading, **vars(job.roles), "init_from": plan.run.started_from}
    subject = {flag(name): value for name, value in options.items()}
    subject["the data"] = [[digest for _, digest in files] for files in (plan.run.data, plan.run.valid_data)]
    return json.loads(json.dumps(subject))


def _open_search(job: Job, progress: Progress) -> tuple[Search, Plan]:
    """Go on with the stored search, if it is this one."""
    path, control = job.out / SEARCH / "trials.json", job.control
    stored, trials = (None, []) if control.overwrite and not control.resume else read_search(path)
    RunFolder(job.out, control.overwrite, control.resume, job.group).check_tunable(has_search=stored is not None)
    plan = planning.plan(job, [], progress)
    if not plan.validation:
        raise ValueError("Tuning needs validation rows. Give --valid-data, or a larger --valid.")
    subject = _subject(job, plan)
    if stored not in (None, subject) and not control.overwrite:
        changed = [name for name in {**stored, **subject} if stored.get(name) != subject.get(name)]
        raise ValueError(
            f"{job.out} holds a search that differs in {', '.join(changed)}. Start afresh with --overwrite."
        )
    search = Search(path, subject, SearchSpace(job, plan), plan.run.settings.seed, trials if stored == subject else [])
    if search.trials:
        progress.note(f"Going on after {len(search.trials)} trial(s).")
    return search, plan


def _with_values(job: Job, plan: Plan, values: Values) -> Job:
    """What is judged, and how long a trial may go on, must not follow from the values that are tried."""
    settings = {**job.settings, **values}
    if "hidden" in values:
        settings["hidden"] = [int(size) for size in values["hidden"].split(",")]
    if "rates" in values:
        settings["rates"] = [values["rates"]]
    for name in ("stop_on", "schedule", "average", "patience"):
        if (value := getattr(plan.run.settings, name)) is not None:
            settings[name] = value
    return dataclasses.replace(job, settings=settings)


def _run_trial(job: Job, plan: Plan, search: Search, budget: Budget, progress: Progress) -> Trial:
    asked, began = search.ask(), time.monotonic()
    trial = Trial(asked.params)

    def on_validation(epochs: float, value: float, figures: dict[str, Any]) -> None:
        if value < trial.best_value:
            trial.figures = figures
        trial.watched.append((epochs, value))
        progress.advance(0, f"trial {len(search.trials) + 1}, epoch {epochs:.2f}")
        if is_poor(asked, trial) or budget.share_spent(search, time.monotonic() - began) >= 1:
            raise _PrunedError

    scratch, control = (
        job.out / SEARCH / "trial",
        Control(
            init_from=job.control.init_from, add_columns=job.control.add_columns, drop_columns=job.control.drop_columns
        ),
    )
    own_job = dataclasses.replace(job, out=scratch, eval_data=(), control=control, on_validation=on_validation)
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        train(_with_values(own_job, plan, trial.values), Progress())
    except _PrunedError:
        trial.state = "pruned"
    except (FloatingPointError, MemoryError) as error:
        trial.state, trial.error = "failed", str(error)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    trial.seconds = time.monotonic() - began
    return trial


def _row(number: int, trial: Trial, search: Search) -> dict[str, Any]:
    figures = {f"valid_{name}": value for name, value in trial.figures.items() if name != "labels"}
    row = {"trial": number, "state": "best" if trial is search.best else trial.state, **figures}
    row |= {"seconds": round(trial.seconds, 1), "settings": trial.values}
    return {**row, "error": trial.error} if trial.error else row


def _described(row: dict[str, Any]) -> str:
    figures = [f"{name} {value:.4f}" for name, value in row.items() if name.startswith("valid_") and value is not None]
    return f"Trial {row['trial']}: {', '.join([row['state'], *figures])}, in {row['seconds']:g} s."


def _search(job: Job, plan: Plan, search: Search, budget: Budget, progress: Progress) -> None:
    while (spent := budget.share_spent(search)) < 1:
        progress.start("tuning", 1)
        progress.advance(spent, f"trial {len(search.trials) + 1}")
        trial = _run_trial(job, plan, search, budget, progress)
        search.add(trial)
        progress.replace_by(_described(_row(len(search.trials), trial, search)))


def tune(job: Job, budget: Budget, progress: Progress) -> dict[str, Any]:
    if job.is_stream:
        raise ValueError("Tuning reads its data again and again, so it cannot take a stream. Name files.")
    if job.group.size > 1:
        raise ValueError("Tuning runs in one process. Start it without mpiexec.")
    if job.out.exists() and not job.out.is_dir():
        raise FileExistsError(f"{job.out} exists and is not a run. Choose another --out.")
    with locked(job.out / SEARCH, f"{job.out} is being tuned by another command."):
        search, plan = _open_search(job, progress)
        _search(job, plan, search, budget, progress)
        if search.best is None:
            raise ValueError(f"Every trial failed. The first one: {search.trials[0].error}")
        rows = [_row(number, trial, search) for number, trial in enumerate(search.trials, 1)]
        progress.note(f"Training the best of {len(rows)} trial(s) again, to keep it.")
        control = dataclasses.replace(job.control, overwrite=True, resume=True)
        final = dataclasses.replace(_with_values(job, plan, search.best.values), control=control, trials=rows)
        results = train(final, progress)
    del results["resumed_from_step"]
    return {**results, "best_settings": search.best.values, "trials": rows}
