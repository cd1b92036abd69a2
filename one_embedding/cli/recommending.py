"""The commands `recommend` and `similar`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .options import with_options
from .output import AsJson, ProgressBar, show, show_table

RunFolder = Annotated[Path, Argument(metavar="RUN", help="The --out folder of `train`, or a serving export.")]
OutFile = Annotated[
    Path, Option(metavar="FILE", help="A file ending in .csv, .csv.gz or .parquet, or - for standard output.")
]
Events = Annotated[list[Path] | None, Option(metavar="DATA", help="The users' histories. May be repeated.")]
K = Annotated[int | None, Option("-k", "--k", help="How many items to find. Default: 10.")]
IncludeSeen = Annotated[bool, Option("--include-seen", help="Also find items that are in the user's history.")]
Exact = Annotated[bool, Option("--exact", help="Score every item, however many there are.")]
READING_OPTIONS = ("separator", "encoding", "decimal_comma", "list_separator")


def check_one_output(out: Path, as_json: bool) -> None:
    if as_json and str(out) == "-":
        raise ValueError("--json and --out - cannot share standard output. Leave one out.")


@with_options(*READING_OPTIONS)
def recommend(
    run: RunFolder, out: OutFile, events: Events = None, k: K = None, include_seen: IncludeSeen = False,
    exact: Exact = False, as_json: AsJson = False, **reading: Any,
) -> None:  # fmt: skip
    """Write the best items for each user in --events, as rows of user, rank, item and score."""
    from ..train import api
    from ..train.retrieval import commands

    check_one_output(out, as_json)
    with ProgressBar() as progress:
        result = commands.recommend(run, api.make_asking(events, k, include_seen, exact, reading), out, progress)
    if str(out) != "-":
        show({name: value for name, value in result.items() if as_json or name != "warnings"}, as_json)


def similar(
    run: RunFolder, items: Annotated[list[str], Argument(metavar="ITEM", help="Their ids.")], k: K = None,
    as_json: AsJson = False,
) -> None:  # fmt: skip
    """Show the items that are most like each of these."""
    from ..train.retrieval import commands

    with ProgressBar() as progress:
        result = commands.similar(run, items, commands.Asking(k=k).count, progress)
    if as_json:
        show(result, as_json)
        return
    rows = [
        [item, rank, str(other), score]
        for item, found in result["similar"].items()
        for rank, (other, score) in enumerate(zip(found["items"], found["scores"], strict=True), 1)
    ]
    show_table(["item", "rank", "similar", "score"], rows)
