"""A server's routes, as an OpenAPI description and as a page made from that."""

import html
import json
from typing import Any

from ...data.schema import Schema
from ...train.retrieval.recommender import MAX_K
from ...version import __version__
from .. import limits
from ..requests import sample_row
from .inference_protocol import DATATYPES, OUTPUT

Json = dict[str, Any]
_TEXT: Json = {"type": "string"}
_NUMBER: Json = {"type": ["number", "null"]}
_ID: Json = {"type": ["string", "integer", "boolean", "null"]}
_REFUSALS = {
    "400": "The request cannot be read. The message names the column.",
    "401": "The token is missing or wrong.",
    "413": "The request is past a limit.",
    "503": "The server is overloaded. Try again.",
}
_STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem}"
    "td,th{text-align:left;padding:.3rem 1.5rem .3rem 0;vertical-align:top;border-bottom:1px solid #8884}"
    "table{border-collapse:collapse}pre{background:#8882;padding:1rem;white-space:pre-wrap}"
)


def _array(items: Json, most: int | None = None) -> Json:
    return {"type": "array", "items": items, **({} if most is None else {"maxItems": most})}


def _object(required: Json, optional: Json | None = None) -> Json:
    return {"type": "object", "properties": {**required, **(optional or {})}, "required": list(required)}


def _columns(schema: Schema) -> Json:
    columns = {name: {**_NUMBER, "description": "a number"} for name in schema.dense}
    for name, length in schema.vectors.items():
        columns[name] = {**_array(_NUMBER, length), "minItems": length, "description": f"a list of {length} numbers"}
    columns |= {name: {**_ID, "description": "an id"} for name in schema.sparse}
    columns |= {name: {**_array(_ID, limits.MAX_LIST_LENGTH), "description": "a list of ids"} for name in schema.bags}
    if schema.time:
        columns[schema.time] = {"type": ["string", "number", "null"], "description": "ISO text, or an epoch number"}
    return columns


def _content(schema: Json, **more: Any) -> Json:
    return {"content": {"application/json": {"schema": schema, **more}}}


def _get(summary: str, is_open: bool = False) -> Json:
    return {
        "get": {
            "summary": summary,
            "responses": {"200": {"description": summary}},
            **({"security": []} if is_open else {}),
        }
    }


def _post(summary: str, body: Json, example: Any, reply: Json) -> Json:
    refusals = {code: {"description": why, **_content(_object({"error": _TEXT}))} for code, why in _REFUSALS.items()}
    return {
        "post": {
            "summary": summary,
            "requestBody": {"required": True, **_content(body, example=example)},
            "responses": {"200": {"description": "The answer.", **_content(reply)}, **refusals},
        }
    }


def _recommending_paths(has_ranker: bool) -> Json:
    ids, k = _array(_ID, limits.MAX_LIST_LENGTH), {"type": "integer", "minimum": 1, "maximum": MAX_K, "default": 10}
    wish = {"user": _ID, "history": ids, "k": k, "exclude": ids, "include_seen": {"type": "boolean"}}
    reply = {"items": _array({"type": ["string", "integer"]}), "scores": _array({"type": "number"}), "version": _TEXT}
    more = {"source": {"enum": ["model", "popular"]}, **({"ranker_version": _TEXT} if has_ranker else {})}
    if has_ranker:
        wish["context"] = {"type": "object", "description": "one value for each of the ranker's other columns"}
    closed = {"additionalProperties": False}
    return {
        "/recommend": _post(
            "The best items for a user, a history, or both.",
            _object({}, wish) | closed, {"user": "a", "history": ["b", "c"], "k": 10}, _object(reply | more),
        ),
        "/similar": _post(
            "The items that are most like one.",
            _object({"item": _ID}, {"k": k}) | closed, {"item": "b"}, _object(reply)
        ),
    }  # fmt: skip


def _predicting_paths(name: str, schema: Schema) -> Json:
    columns, row, model = _columns(schema), sample_row(schema), f"/v2/models/{name}"
    by_column = {column: {"anyOf": [value, _array(value, limits.MAX_ROWS)]} for column, value in columns.items()}
    rows = {"anyOf": [_array(_object(columns), limits.MAX_ROWS), _object(by_column)]}
    prediction = _array({"type": "number"} if len(schema.labels) == 1 else _array({"type": "number"}))
    tensor = {"name": _TEXT, "shape": _array({"type": "integer", "minimum": 0}, 2), "datatype": {"enum": DATATYPES}}
    tensors = _array(_object(tensor, {"data": {"type": "array"}, "parameters": {"type": "object"}}))
    wishes = {"id": _TEXT, "parameters": {"type": "object"}, "outputs": _array(_object({"name": {"const": OUTPUT}}))}
    inputs = [
        {
            "name": column,
            "datatype": "FP64" if column in schema.dense else "BYTES",
            "shape": [1, len(value)] if isinstance(value, list) else [1],
            "data": value if isinstance(value, list) else [value],
        }
        for column, value in row.items()
    ]
    return {
        "/predict": _post(
            "Score records, or columns in which a single value stands for every row.",
            rows, [row], _object({"prediction": prediction, "version": _TEXT}),
        ),
        f"{model}/infer": _post(
            "Score by the Open Inference Protocol, with an input for each column.",
            _object({"inputs": tensors}, wishes), {"inputs": inputs},
            _object({"model_name": _TEXT, "model_version": _TEXT, "outputs": tensors}, {"id": _TEXT}),
        ),
        model: _get("The model's version, inputs and output."),
        f"{model}/ready": _get("Whether the model is ready."),
    }  # fmt: skip


def description(name: str, schema: Schema | None, recommends: bool, has_token: bool) -> Json:
    """`schema` is that of the model that predicts, if there is one."""
    paths = {
        **(_recommending_paths(has_ranker=schema is not None) if recommends else {}),
        **({} if schema is None else _predicting_paths(name, schema)),
        "/v2": _get("The server's name, version and extensions."),
        "/v2/health/live": _get("Whether the server answers.", is_open=True),
        "/v2/health/ready": _get("Whether the server has loaded its model.", is_open=True),
        "/metrics": _get("Prometheus metrics."),
    }
    jobs = ("Recommends items. " if recommends else "") + (f"Predicts {', '.join(schema.labels)}. " if schema else "")
    about = (
        f"{jobs}A request may have {limits.MAX_BODY_BYTES >> 20} MiB, "
        f"{limits.MAX_ROWS:,} rows, and lists of {limits.MAX_LIST_LENGTH:,} entries."
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": f"one-embedding: {name}", "version": __version__, "description": about},
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if has_token else [],
    }


def page(described: Json, schema: Schema | None) -> str:
    """It has no script, and fetches nothing."""

    def table(rows: list[tuple[str, str]]) -> str:
        cells = (f"<tr><td><code>{html.escape(name)}</code><td>{html.escape(text)}" for name, text in rows)
        return f"<table>{''.join(cells)}</table>"

    title, about = (html.escape(described["info"][part]) for part in ("title", "description"))
    routes = [
        (f"{method.upper()} {path}", operation["summary"])
        for path, methods in described["paths"].items()
        for method, operation in methods.items()
    ]
    details = ""
    for path in [path for path in ("/recommend", "/similar", "/predict") if path in described["paths"]]:
        example = described["paths"][path]["post"]["requestBody"]["content"]["application/json"]["example"]
        details += f"<h2>A body for {path}</h2><pre>{html.escape(json.dumps(example, ensure_ascii=False))}</pre>"
    if schema is not None:
        columns = [(name, value["description"]) for name, value in _columns(schema).items()]
        details += f"<h2>Columns</h2><p>Any may be null.</p>{table(columns)}"
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
        f'<h1>{title}</h1><p>{about} <a href="openapi.json">The OpenAPI description</a> has every message.</p>'
        f"<h2>Routes</h2>{table(routes)}<h2>Refusals</h2>{table(list(_REFUSALS.items()))}{details}</html>"
    )
