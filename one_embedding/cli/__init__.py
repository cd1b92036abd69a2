"""The `one-embedding` command. Commands import what they need when they run, so that `--help` is quick."""

import gc
from typing import Annotated

import typer

from ..transport.world import WORLD, fail
from ..version import __version__
from . import doctor, recommending, running, serving, tables, training
from .help import Command, Group

_SHARED_COMMANDS = ("demo", "train", "tune", "eval", "predict", "run")

app = typer.Typer(
    help="Train click-through-rate models and recommenders with huge embedding tables.",
    epilog="To see it work: one-embedding demo",
    cls=Group,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (training.demo, training.synth, training.train, training.tune):
    app.command(cls=Command)(command)
app.command("eval", cls=Command)(training.evaluate)
app.command(cls=Command)(training.predict)
app.command(cls=Command)(recommending.recommend)
app.command(cls=Command)(recommending.similar)
app.command(cls=Command)(serving.serve)
app.command(cls=Command)(tables.export)
app.add_typer(tables.app, name="table")
app.command(cls=Command, context_settings=running.PASS_OPTIONS_ON)(running.run)
app.command(cls=Command)(doctor.doctor)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    if WORLD.rank and context.invoked_subcommand not in _SHARED_COMMANDS:
        raise typer.Exit  # the first rank does these alone


def execute() -> None:
    """Run the command in `sys.argv`, and turn a mistake into a message."""
    try:
        app(prog_name="one-embedding")
    except (OSError, ValueError, FloatingPointError, OverflowError, MemoryError, ImportError) as error:
        from .output import printable

        fail("Error: " + printable(" ".join([str(error) or type(error).__name__, *getattr(error, "__notes__", ())])))


def main() -> None:
    gc.freeze()  # the imports' objects stay until the end, and collecting among them is a tenth of a short command
    execute()
