"""The `run` command."""

from pathlib import Path
from typing import Annotated

import typer

PASS_OPTIONS_ON = {"allow_interspersed_args": False}


def run(
    script: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A Python script that imports oneflow.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")] = None,
    cpu: Annotated[bool, typer.Option("--cpu", help='Make the device "cuda" mean the CPU.')] = False,
) -> None:
    """Run a OneFlow script unchanged."""
    from ..compat.runner import run_script

    run_script(script, arguments or [], cpu)
