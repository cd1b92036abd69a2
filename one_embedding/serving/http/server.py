"""The process that listens, and keeps its workers alive."""

import contextlib
import ctypes
import functools
import gc
import ipaddress
import os
import re
import signal
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import uvicorn
from uvicorn.config import LOGGING_CONFIG, STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from ...data.chunks import DataError
from ..model import Model
from ..recommending import LoadedRecommender
from ..requests import sample_row
from ..two_stage import check_can_rank

TOKEN_VARIABLE = "ONE_EMBEDDING_TOKEN"
_REFRESH_SECONDS = 0.05
_SECONDS_TO_FINISH = 10  # for the requests under way at SIGTERM
_SECONDS_TO_HANG = 60  # a worker that shows no life for so long is replaced
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # above the lists of the requests that wait together, which need no collector
_PR_SET_PDEATHSIG = 1


def _token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE)
    if token is not None and not token.strip():
        raise ValueError(f"{TOKEN_VARIABLE} is empty. Give it a value, or unset it to serve with no token.")
    return token and token.strip()


class Served(NamedTuple):
    folder: Path
    name: str
    ranker: Path | None = None
    candidates: int = 0
    exact: bool = False


def _warmed(model: Model) -> Model:
    """Have the kernels ready for a first request of any form."""
    loaded = model._current()
    if isinstance(loaded, LoadedRecommender):
        model.recommend(history=loaded.catalogue.ids[:1])
        return model
    row = sample_row(loaded.schema)
    for request in ([row], pa.Table.from_pylist([row])):
        with contextlib.suppress(DataError, FloatingPointError):  # the made-up values may be far from the data's
            model.predict(request)
    return model


def _load(served: Served) -> tuple[Model, Model | None]:
    """Return the model and any ranker, whose files have been checked."""
    model = _warmed(Model(served.folder, None, _REFRESH_SECONDS, served.exact))
    if served.ranker is None:
        return model, None
    ranker = _warmed(Model(served.ranker, None, _REFRESH_SECONDS, exact=True))
    check_can_rank(model._recommending(), ranker._predicting())
    return model, ranker


def _make_worker(served: Served) -> Any:
    from .app import Ranker, make_app  # only now, since Prometheus' client reads the environment as it is imported

    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)  # no worker outlives a supervisor that is killed
    try:
        model, ranker = _load(served)
    except (OSError, ValueError) as error:  # it is replaced until the export is mended, and the other workers go on
        sys.exit(f"A new worker cannot load the model: {error}")
    second_stage = None if ranker is None else Ranker(ranker._predicting, served.candidates)
    app = make_app(model._current, served.name, _token(), second_stage)
    gc.freeze()  # a full collection would walk through all the libraries' objects, for tens of milliseconds
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    return app


def _bind(host: str, port: int) -> socket.socket:
    """The first worker to be ready starts the listening, so that nothing queues for a model that is loading."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise OSError(f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port.") from None
    return bound


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        # While we hold a worker's end of its pipe, a worker that dies during a ping is awaited for `_SECONDS_TO_HANG`.
        for worker in self.processes:
            worker.child_conn.close()
        super().keep_subprocess_alive()


def _announce_when_listening(bound: socket.socket, message: str) -> None:
    with contextlib.suppress(OSError):  # the socket is closed if no worker could start
        while not bound.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            time.sleep(_REFRESH_SECONDS)
        print(message, file=sys.stderr, flush=True)


def exposure_warning(address: str, token: str | None) -> str:
    if token is not None or ipaddress.ip_address(address).is_loopback:
        return ""
    return f"Warning: anyone who can reach {address} can use this model, since {TOKEN_VARIABLE} is not set.\n"


def serve(served: Served, host: str, port: int, workers: int) -> None:
    name = served.name
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError(f"--name may have letters, digits, and then also . and -, but got {name!r}.")
    token = _token()
    with _bind(host, port) as bound, tempfile.TemporaryDirectory(prefix="one-embedding-metrics-") as shared:
        _load(served._replace(exact=True))  # so that a mistake ends the command. This one needs no index
        address, port = bound.getsockname()[:2]
        print(exposure_warning(address, token), end="", file=sys.stderr)
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
        own_log = {"one_embedding": {"handlers": ["default"], "level": "WARNING", "propagate": False}}
        config = uvicorn.Config(
            functools.partial(_make_worker, served), factory=True, workers=workers, lifespan="off",
            ws="none", proxy_headers=False, access_log=False, server_header=False, log_level="warning",
            log_config={**LOGGING_CONFIG, "loggers": {**LOGGING_CONFIG["loggers"], **own_log}},
            timeout_graceful_shutdown=_SECONDS_TO_FINISH, timeout_worker_healthcheck=_SECONDS_TO_HANG,
        )  # fmt: skip
        supervisor = _Supervisor(config, sockets=[bound])  # also for one worker, so that it is replaced if it dies
        shown = f"[{address}]" if ":" in address else address
        message = f"Serving {served.folder} at http://{shown}:{port}"
        threading.Thread(target=_announce_when_listening, args=(bound, message), daemon=True).start()
        supervisor.run()
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise OSError("A worker could not start.")
