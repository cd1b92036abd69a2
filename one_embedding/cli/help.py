"""What `--help` shows beyond Typer's own: an example for each command, and no type beside a switch."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

EXAMPLES = {
    "demo": "demo --out tour",
    "synth": "synth log.parquet --rows 100000",
    "train": "train clicks.csv --ignore request_id --multi tags --out run",
    "tune": "tune clicks.csv --minutes 15 --refit --out best",
    "eval": "eval run next-day.csv --importance",
    "predict": "predict run new.csv --keep request_id --out scores.csv",
    "recommend": "recommend shop --events events.csv -k 10 --out top.csv",
    "similar": "similar shop i7 i9",
    "serve": "serve live --port 8000 --workers 2",
    "export": "export run --format serving --out live",
    "run": "run --cpu train.py --epochs 2",
    "doctor": "doctor --json",
    "info": "table info run",
    "verify": "table verify live",
    "diff": "table diff runs/monday runs/tuesday",
    "apply": "table apply live deltas/tuesday",
    "compact": "table compact tables/ids --snapshot day-1",
    "reshard": "table reshard tables/ids --shards 8 --out resharded",
    "import": "table import embeddings.parquet --out tables/ids",
}


def _without_types_of_switches(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


class Command(TyperCommand):
    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, **settings)
        self.epilog = f"Example: one-embedding {EXAMPLES[name]}"

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types_of_switches(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types_of_switches(super().get_params(ctx))
