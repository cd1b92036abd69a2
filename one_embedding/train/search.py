"""The trials of one search. Optuna chooses and prunes them, and a document of our own keeps them.

Each trial is chosen from the stored ones and a seed, so a search that is resumed tries what an unbroken one would.
"""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.trial import TrialState

from .._io import documents
from .._io.errors import DamagedFileError
from .search_space import SearchSpace, Values

_KIND, _VERSION = "one-embedding search", 1
_REPORTS_PER_EPOCH = 4
_TRIALS_BEFORE_PRUNING = 3
_TRIAL_MEMBERS = {
    "values": dict[str, str | bool | float],
    "state": str,
    "watched": list[list[float]],
    "figures": dict[str, Any],
    "seconds": float,
    "error": str | None,
}


@dataclass
class Trial:
    values: Values
    state: Literal["finished", "pruned", "failed"] = "finished"
    watched: list[tuple[float, float]] = field(default_factory=list)  # epochs, and the value, of which less is better
    figures: dict[str, Any] = field(default_factory=dict)  # of its best validation
    seconds: float = 0.0
    error: str | None = None

    @property
    def best_value(self) -> float:
        return min((value for _, value in self.watched), default=math.inf)


def _step(epochs: float) -> int:
    return round(epochs * _REPORTS_PER_EPOCH)


def read_search(path: Path) -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
    """Return what the search in this file is for, if there is one, and its stored trials."""
    if not path.exists():
        return None, []
    body = documents.read_document(path, _KIND, _VERSION)
    documents.check_members(path, body, {"subject": dict[str, Any], "trials": [_TRIAL_MEMBERS]})
    return body["subject"], body["trials"]


class Search:
    def __init__(
        self, path: Path, subject: dict[str, Any], space: SearchSpace, seed: int, stored_trials: list[dict[str, Any]]
    ) -> None:
        self._path, self._subject, self._space, self._seed = path, subject, space, seed
        self.trials = [self._restored(stored) for stored in stored_trials]
        self._save()

    def _restored(self, stored: dict[str, Any]) -> Trial:
        trial = Trial(**{name: stored[name] for name in _TRIAL_MEMBERS})
        numbers = {name: float | None for name in trial.figures if name != "labels"}
        documents.check_members(self._path, trial.figures, numbers)
        try:
            self._for_optuna(trial)
        except (ValueError, OverflowError) as error:
            raise DamagedFileError(f"{self._path} is damaged: it holds an impossible trial. {error}") from None
        return trial

    def _save(self) -> None:
        body = {"subject": self._subject, "trials": [asdict(trial) for trial in self.trials]}
        documents.write_document(self._path, _KIND, _VERSION, body)

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._save()

    @property
    def best(self) -> Trial | None:
        finished = [trial for trial in self.trials if trial.state == "finished"]
        return min(finished, key=lambda trial: trial.best_value, default=None)

    def _for_optuna(self, trial: Trial) -> optuna.trial.FrozenTrial:
        """A trial that failed is given as pruned, so that the sampler learns to avoid its like."""
        is_finished = trial.state == "finished"
        return optuna.trial.create_trial(
            state=TrialState.COMPLETE if is_finished else TrialState.PRUNED,
            value=trial.best_value if is_finished else None,
            params=trial.values,
            distributions=self._space.distributions,
            intermediate_values={_step(epochs): value for epochs, value in trial.watched},
        )

    def ask(self) -> optuna.Trial:
        """Return the next trial to run."""
        number, first_trials = len(self.trials), self._space.first_trials()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=1, seed=(self._seed * 100_003 + number) % 2**32),
            pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, n_warmup_steps=_REPORTS_PER_EPOCH),
        )
        study.add_trials(map(self._for_optuna, self.trials))
        if number < len(first_trials):
            study.enqueue_trial(first_trials[number])
        return study.ask(self._space.distributions)


def is_poor(asked: optuna.Trial, trial: Trial) -> bool:
    """Say whether a running trial is worse, at its latest validation, than most finished ones were by then."""
    steps = [_step(epochs) for epochs, _ in trial.watched]
    if steps[-1] in steps[:-1]:
        return False
    asked.report(trial.watched[-1][1], steps[-1])
    return asked.should_prune()
