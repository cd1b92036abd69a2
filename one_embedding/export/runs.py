"""Where a run keeps its table, for the tools that take a run in place of a table."""

from pathlib import Path

RUN_INDEX, RUN_TABLE = "run.json", Path("tables", "ids")
RUN_RATES = Path("tables", "rates")  # only in a run that was trained with rates
INCOMING_RUN = ".run.next"  # inside a run's folder: its replacement, until that has been copied into place


def current_run(folder: Path) -> Path:
    """Return where a run's files are to be read. A replacement counts as soon as it is whole."""
    return folder / INCOMING_RUN if (folder / INCOMING_RUN / RUN_INDEX).is_file() else folder


def table_in(path: Path) -> Path:
    """Return the path of a run's table, or any other path as it is."""
    return current_run(path) / RUN_TABLE if (path / RUN_INDEX).is_file() else path


def rates_in(path: Path) -> Path | None:
    """Return the path of a run's table of rates, if this is a run that has one."""
    rates = current_run(path) / RUN_RATES
    return rates if (path / RUN_INDEX).is_file() and rates.is_dir() else None
