"""One worker's routes."""

import hmac
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import orjson
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ...data.schema import Schema
from ...version import __version__
from ..limits import MAX_BODY_BYTES, TooLarge
from ..loaded import LoadedModel
from ..model import Loaded
from ..recommending import LoadedRecommender
from . import openapi, recommending
from .inference_protocol import HEADER_LENGTH, Inference, model_metadata, parse_json
from .metrics import Metrics
from .scheduler import Overloaded, Scheduler

_HEALTH = ("/v2/health/live", "/v2/health/ready")
_LONGEST_MESSAGE = 2000  # it may quote the request

Handler = Callable[[Request], Awaitable[Response]]


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(orjson.dumps(content), status, headers, "application/json")


def _refusal(status: int, message: str, headers: Any = None) -> Response:
    return _json({"error": message[:_LONGEST_MESSAGE]}, status, headers)


async def _no_such_route(request: Request, error: Any) -> Response:
    return _refusal(error.status_code, error.detail, error.headers)


async def _body(request: Request) -> bytes:
    too_large = f"A body may have {MAX_BODY_BYTES >> 20} MiB. Send its rows in several requests."
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise TooLarge(too_large)
    parts, size = [], 0
    while True:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        parts.append(message.get("body", b""))
        if (size := size + len(parts[-1])) > MAX_BODY_BYTES:
            raise TooLarge(too_large)
        if not message.get("more_body"):
            return b"".join(parts)


class Ranker(NamedTuple):
    """A click model that orders so many of the items that the server's own model finds."""

    current: Callable[[], LoadedModel]
    candidates: int


class _Routes:
    def __init__(self, current: Callable[[], Loaded], ranker: Ranker | None, name: str, has_token: bool) -> None:
        self._current, self._ranker, self._name, self._has_token = current, ranker, name, has_token
        self._metrics = Metrics(current)
        self._scheduler = Scheduler(self._predictor, self._metrics)

    def _predictor(self) -> LoadedModel:
        if not isinstance(model := self._current() if self._ranker is None else self._ranker.current(), LoadedModel):
            raise HTTPException(404, "This server's model predicts no label. Use /recommend or /similar.")
        return model

    def _recommender(self) -> LoadedRecommender:
        if not isinstance(model := self._current(), LoadedRecommender):
            raise HTTPException(404, "This server's model recommends nothing. Use /predict.")
        return model

    def scoring(self, handler: Handler) -> Handler:
        """Time a route, and turn its errors into refusals."""

        async def timed(request: Request) -> Response:
            began = time.perf_counter()
            try:
                response = await handler(request)
            except TooLarge as error:
                response = _refusal(413, str(error))
            except (ValueError, ArithmeticError, ClientDisconnect) as error:
                response = _refusal(400, str(error))
            except Overloaded:
                response = _refusal(503, "The server is overloaded. Try again.", {"Retry-After": "1"})
            self._metrics.seconds(response.status_code).observe(time.perf_counter() - began)
            return response

        return timed

    def _named_model(self, request: Request) -> LoadedModel:
        model = self._predictor()
        if request.path_params["name"] != self._name:
            raise HTTPException(404, f"This server's one model is {self._name!r}.")
        if request.path_params.get("version", model.version) != model.version:
            raise HTTPException(404, f"The model's one version is {model.version!r}.")
        return model

    async def predict(self, request: Request) -> Response:
        self._predictor()
        body = await _body(request)
        predictions, version = await self._scheduler.score(lambda: parse_json(body), len(body))
        return _json({"prediction": predictions.tolist(), "version": version})

    async def recommend(self, request: Request) -> Response:
        model, body = self._recommender(), await _body(request)
        ranker, candidates = (None, 0) if self._ranker is None else (self._ranker.current(), self._ranker.candidates)
        reply, ranked = await self._scheduler.on_thread(
            lambda: recommending.recommend(model, ranker, candidates, parse_json(body)), len(body)
        )
        self._metrics.recommendations.labels(reply["source"]).inc()
        if ranker is not None and ranked is not None:
            self._metrics.count(ranker, ranked)
        return _json(reply)

    async def similar(self, request: Request) -> Response:
        model, body = self._recommender(), await _body(request)
        return _json(await self._scheduler.on_thread(lambda: recommending.similar(model, parse_json(body)), len(body)))

    async def infer(self, request: Request) -> Response:
        schema, body = self._named_model(request).schema, await _body(request)
        inference = Inference(body, request.headers.get(HEADER_LENGTH), schema)
        predictions, version = await self._scheduler.score(inference.parse, len(body))
        header, binary = inference.reply(self._name, version, predictions)
        if not binary:
            return Response(header, media_type="application/json")
        return Response(header + binary, 200, {HEADER_LENGTH: str(len(header))}, "application/octet-stream")

    async def health(self, request: Request) -> Response:
        """A worker answers only once it has its model."""
        return _json({request.scope["path"].rpartition("/")[2]: True})

    async def server(self, request: Request) -> Response:
        return _json({"name": "one-embedding", "version": __version__, "extensions": ["binary_tensor_data"]})

    async def model(self, request: Request) -> Response:
        model = self._named_model(request)
        return _json(model_metadata(self._name, model.version, model.schema))

    async def model_ready(self, request: Request) -> Response:
        self._named_model(request)
        return _json({"name": self._name, "ready": True})

    async def metrics(self, request: Request) -> Response:
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_LATEST)

    def _described(self) -> tuple[openapi.Json, Schema | None]:
        """Return the description, and the columns of /predict if the server has that route."""
        recommends = isinstance(self._current(), LoadedRecommender)
        schema = None if recommends and self._ranker is None else self._predictor().schema
        return openapi.description(self._name, schema, recommends, self._has_token), schema

    async def description(self, request: Request) -> Response:
        return _json(self._described()[0])

    async def page(self, request: Request) -> Response:
        return HTMLResponse(openapi.page(*self._described()))


def _behind_token(app: ASGIApp, token: str) -> ASGIApp:
    refusal = _refusal(
        401, "Send the server's token, as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        is_right = scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())
        await (app if is_right or scope["path"] in _HEALTH else refusal)(scope, receive, send)

    return guarded


def make_app(current: Callable[[], Loaded], name: str, token: str | None, ranker: Ranker | None = None) -> ASGIApp:
    own = _Routes(current, ranker, name, token is not None)
    posts = {"/predict": own.predict, "/recommend": own.recommend, "/similar": own.similar}
    routes = [Route(path, own.scoring(handler), methods=["POST"]) for path, handler in posts.items()]
    routes += [Route(path, own.health) for path in _HEALTH]
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes.append(Route(f"{model}/infer", own.scoring(own.infer), methods=["POST"]))
        routes += [Route(model, own.model), Route(f"{model}/ready", own.model_ready)]
    pages = {"/v2": own.server, "/metrics": own.metrics, "/openapi.json": own.description}
    routes += [Route(path, handler) for path, handler in {**pages, "/docs": own.page, "/": own.page}.items()]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})
    return app if token is None else _behind_token(app, token)
