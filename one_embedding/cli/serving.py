"""The `serve` command."""

import importlib.util
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .recommending import Exact

_LIBRARIES = ("onnx", "onnxruntime", "orjson", "ormsgpack", "prometheus_client", "starlette", "uvicorn")


def serve(
    model: Annotated[Path, Argument(metavar="MODEL", help="A serving export, or a run.", exists=True)],
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    workers: Annotated[int, Option(min=1, max=1024, help="Processes. Each uses about one core.")] = 1,
    name: Annotated[str, Option(help="The model's name in the Open Inference Protocol.")] = "model",
    ranker: Annotated[
        Path | None, Option(metavar="MODEL", help="A click model that orders what /recommend finds.", exists=True)
    ] = None,
    candidates: Annotated[int, Option(min=1, max=10_000, help="For --ranker: how many items it is given.")] = 100,
    exact: Exact = False,
) -> None:
    """Answer requests over HTTP. If ONE_EMBEDDING_TOKEN is set, they need it as a bearer token."""
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise ImportError("serve needs more libraries. Install them with `pip install 'one-embedding[serve]'`.")
    from ..serving.http import server

    server.serve(server.Served(model, name, ranker, candidates, exact), host, port, workers)
