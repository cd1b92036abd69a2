"""The `one-embedding` command. Commands import what they need when they run, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from ..version import __version__
from . import doctor, running, tables, training

app = typer.Typer(
    help="Train click-through-rate models with huge embedding tables.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (training.demo, training.synth, training.train):
    app.command()(command)
app.command("eval")(training.evaluate)
app.command()(training.predict)
app.command()(tables.export)
app.add_typer(tables.app, name="table")
app.command(context_settings=running.PASS_OPTIONS_ON)(running.run)
app.command()(doctor.doctor)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="one-embedding")
    except (OSError, ValueError, FloatingPointError, MemoryError, ImportError) as error:
        from .output import printable

        sys.exit(f"Error: {printable(str(error) or type(error).__name__)}")
