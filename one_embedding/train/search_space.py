"""What `tune` may try. It lies around the defaults, which have already followed the data."""

from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from .defaults import Facts, settings_that_are
from .models import MODELS
from .plans import Job, Plan

_MODELS = ("dlrm", "deepfm", "wide_deep", "dcn_v2", "pnn", "final_mlp")
_HIDDEN = ("64,32", "128,64", "256,128", "400,400,400")
_MOST_PENALISED_VALUES = 200_000  # beyond that, the penalty would take most of a step's time
_RATE_RANGE = 4

Values = dict[str, Any]  # of options. A list is written with commas, since Optuna chooses among single values


def _can_penalise(plan: Plan) -> bool:
    """In a continued run, the penalty would wear away the rows that the new data lacks."""
    settings = plan.run.settings
    values = Facts.of(plan.sample, len(plan.training), has_validation=True).values
    return values <= _MOST_PENALISED_VALUES and not (settings.max_rows or settings.max_age or plan.earlier)


def _ranking_choices(job: Job, plan: Plan) -> tuple[Values, Values]:
    """Return the defaults, and the values to try."""
    settings, schema = plan.run.settings, plan.run.schema
    network = plan.run.network(job.network)
    hidden = settings.hidden or getattr(network, "hidden", None)
    defaults = {**vars(settings), "hidden": ",".join(map(str, hidden or ()))}
    defaults["rates"] = "all" if settings.rates else "none"
    choices: dict[str, Any] = {
        "dim": [8, 16, 32],
        "batch_size": [settings.batch_size // 2 or 1, settings.batch_size * 2, settings.batch_size * 4],
        "init_std": [0.0001, 0.001, 0.01, 0.05],
        "admit_after": [1, 2, 5],
        "restart_rows": [False, True],
        "weight_decay": [0.0, 0.00001, 0.0001],
    }
    if job.network is None:
        choices["rates"] = ["all", "none"]
        if schema.dense:
            choices["dense_bins"] = [0, 8, 16, 64]
        if len(schema.labels) == 1:
            choices["model"] = [*_MODELS, *(["din"] if schema.histories else [])]
    if hidden:
        choices |= {"hidden": _HIDDEN, "batch_norm": [False, True], "dropout": [0.0, 0.1, 0.2, 0.4]}
    if hasattr(network, "cross_layers"):
        defaults["cross_layers"] = settings.cross_layers or MODELS[settings.model].cross_layers  # type: ignore[attr-defined]
        choices["cross_layers"] = [1, 2, 3, 4]
    if _can_penalise(plan):
        choices["table_l2"] = [0.0, 0.0001, 0.001, 0.01, 0.05]
    return defaults, choices


def _retrieval_choices(settings: Any) -> tuple[Values, Values]:
    choices: Values = {
        "dim": [32, 64, 128] if 32 % (settings.heads or 1) == 0 else [],
        "batch_size": [settings.batch_size // 2 or 1, settings.batch_size * 2],
        "dropout": [0.1, 0.2, 0.3, 0.4, 0.5],
        "temperature": [0.05, 0.065, 0.08, 0.1, 0.15],
        "negatives": [256, 1024, 4096],
        "history_length": [20, 50, 100],
    }
    if settings.model == "sasrec":
        choices |= {"blocks": [1, 2], "heads": [2] if settings.dim % 2 == 0 else []}
    return vars(settings), choices


class SearchSpace:
    def __init__(self, job: Job, plan: Plan) -> None:
        settings, self._is_retrieval = plan.run.settings, plan.run.is_retrieval
        defaults, choices = _retrieval_choices(settings) if self._is_retrieval else _ranking_choices(job, plan)
        ranges: dict[str, BaseDistribution] = {
            name: CategoricalDistribution(list(dict.fromkeys([defaults[name], *values])))
            for name, values in choices.items()
            if values
        }
        ranges["lr"] = FloatDistribution(settings.lr / _RATE_RANGE, settings.lr * _RATE_RANGE, log=True)
        closed = [*job.given, *(settings_that_are("fixed") if plan.earlier else ())]
        self.distributions = {name: own for name, own in ranges.items() if name not in closed}
        self.defaults: Values = {name: defaults[name] for name in self.distributions}

    def first_trials(self) -> list[Values]:
        """Return the defaults, and then the single changes that most often pay."""
        is_normalised = self.defaults.get("batch_norm")
        changes: list[Values] = [
            {},
            {"admit_after": 1},
            {"table_l2": 0.05 if is_normalised else 0.001},
            {"model": "deepfm"},
            {"model": "wide_deep"},
            {"rates": "none" if self.defaults.get("rates") == "all" else "all"},
        ]
        if self._is_retrieval:
            changes = [{}, {"dim": 128}, {"blocks": 2}, {"dropout": 0.2}, {"temperature": 0.1}]
        trials: list[Values] = []
        for change in changes:
            if change.keys() <= self.defaults.keys() and self.defaults | change not in trials:
                trials.append(self.defaults | change)
        return trials
