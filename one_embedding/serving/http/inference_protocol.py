"""The messages of the Open Inference Protocol, with Triton's extension for binary tensors."""

import itertools
import math
from typing import Any

import numpy as np
import orjson

from ...data.chunks import DataError
from ...data.schema import Schema
from ...kernels import backend
from .. import limits

HEADER_LENGTH = "inference-header-content-length"  # of the JSON at the start of a body, if binary tensors follow
OUTPUT = "prediction"
_DTYPES = {
    "BOOL": "?",
    **{f"INT{bits}": f"<i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"<u{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
}
DATATYPES = ["BYTES", *_DTYPES]


def parse_json(body: bytes) -> Any:
    try:
        return orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise DataError(f"The body is not JSON: {error}. A missing value is null.") from None


def model_metadata(name: str, version: str, schema: Schema) -> dict[str, Any]:
    widths = {**schema.vectors, **dict.fromkeys(schema.bags, -1)}
    inputs = [
        {
            "name": column,
            "datatype": "FP64" if column in schema.dense else "BYTES",
            "shape": [-1, widths[column]] if column in widths else [-1],
        }
        for column in schema.inputs
    ]
    output = {
        "name": OUTPUT,
        "datatype": "FP32",
        "shape": [-1] if len(schema.labels) == 1 else [-1, len(schema.labels)],
    }
    return {"name": name, "versions": [version], "platform": "one-embedding", "inputs": inputs, "outputs": [output]}


def _member(holder: Any, name: str, kind: type, owner: str, default: Any = None) -> Any:
    if type(holder) is not dict:
        raise DataError(f"{owner} must be a JSON object.")
    if type(value := holder.get(name, default)) is not kind:
        kinds = {list: "an array", dict: "an object", str: "a string", int: "an integer", bool: "true or false"}
        raise DataError(f"{owner} needs {name!r}, as {kinds[kind]}.")
    return value


def _binary_values(name: str, datatype: str, count: int, data: bytes) -> list[Any]:
    misfit = DataError(f"The bytes of {name} do not fit its shape and datatype.")
    if datatype != "BYTES":
        if len(data) != count * np.dtype(_DTYPES[datatype]).itemsize:
            raise misfit
        return np.frombuffer(data, _DTYPES[datatype]).tolist()
    starts, ends = np.empty((2, min(count, len(data))), np.int64)
    if count > len(data) or not backend("cpu").find_prefixed_texts(np.frombuffer(data, np.uint8), starts, ends):
        raise misfit
    try:
        return list(map(bytes.decode, map(data.__getitem__, map(slice, starts.tolist(), ends.tolist()))))
    except UnicodeDecodeError:
        raise DataError(f"{name} must hold text in UTF-8.") from None


class Inference:
    """One request. `parse` comes first, and then `reply`."""

    def __init__(self, body: bytes, header_length: str | None, schema: Schema) -> None:
        self._body, self._header_length, self._schema = body, header_length, schema
        self._id: str | None = None
        self._wants_binary, self._taken = False, 0

    def parse(self) -> dict[str, Any]:
        """Return what `Model.predict` takes."""
        length = str(len(self._body)) if self._header_length is None else self._header_length
        if not (length.isdecimal() and len(length) < 10 and int(length) <= len(self._body)):
            raise DataError("Inference-Header-Content-Length must be the length of the JSON at the body's start.")
        request, self._taken = parse_json(self._body[: int(length)]), int(length)
        tensors = _member(request, "inputs", list, "The request")
        columns = dict(map(self._column, tensors))
        if len(columns) < len(tensors):
            raise DataError("The request has two inputs of one name.")
        if self._taken != len(self._body):
            raise DataError("The body's length is not that of its JSON and its inputs' binary_data_size.")
        self._read_wishes(request)
        return columns

    def _read_wishes(self, request: dict[str, Any]) -> None:
        self._id = None if request.get("id") is None else _member(request, "id", str, "The request")
        parameters = _member(request, "parameters", dict, "The request", {})
        self._wants_binary = _member(parameters, "binary_data_output", bool, "parameters", False)
        for output in _member(request, "outputs", list, "The request", []):
            if _member(output, "name", str, "An output") != OUTPUT:
                raise DataError(f"The model's only output is {OUTPUT!r}.")
            parameters = _member(output, "parameters", dict, "An output", {})
            self._wants_binary = _member(parameters, "binary_data", bool, "parameters", self._wants_binary)

    def _column(self, tensor: Any) -> tuple[str, Any]:
        name = _member(tensor, "name", str, "An input")
        shape, datatype = _member(tensor, "shape", list, name), _member(tensor, "datatype", str, name)
        if datatype not in DATATYPES:
            raise DataError(f"The datatype of {name} must be one of {', '.join(DATATYPES)}.")
        if datatype in ("FP16", "FP32") and (name in self._schema.inputs and name not in self._schema.dense):
            raise DataError(f"{name} would lose digits as {datatype}. Send it as BYTES or INT64.")
        if len(shape) > 2 or not all(type(size) is int and size >= 0 for size in shape):
            raise DataError(f"The shape of {name} must be [rows], or [rows, length] for lists.")
        rows, length = [*shape, 1, 1][:2]
        limits.check_rows(name, rows)
        limits.check_list_length(name, length)
        values = self._values(tensor, name, datatype, math.prod(shape))
        is_list = name in self._schema.bags or name in self._schema.vectors
        if len(shape) == 2 and (length != 1 or (is_list and datatype != "BYTES")):
            return name, list(zip(*[iter(values)] * length, strict=True)) if length else [()] * min(rows, 1)
        return name, values[0] if rows == 1 else values

    def _values(self, tensor: dict[str, Any], name: str, datatype: str, count: int) -> list[Any]:
        parameters = _member(tensor, "parameters", dict, name, {})
        if "binary_data_size" in parameters:
            start, size = self._taken, max(_member(parameters, "binary_data_size", int, name), 0)
            self._taken += size
            return _binary_values(name, datatype, count, self._body[start : start + size])
        values = _member(tensor, "data", list, name)
        if set(map(type, values)) == {list} and len(set(map(len, values))) == 1:
            values = list(itertools.chain.from_iterable(values))
        if len(values) != count or not {list, dict}.isdisjoint(map(type, values)):
            raise DataError(f"The data of {name} does not fit its shape.")
        return values

    def reply(self, name: str, version: str, predictions: np.ndarray) -> tuple[bytes, bytes]:
        """Return the JSON, and any binary tensor that follows it."""
        output: dict[str, Any] = {"name": OUTPUT, "datatype": "FP32", "shape": predictions.shape}
        binary = predictions.tobytes() if self._wants_binary else b""
        if binary:
            output["parameters"] = {"binary_data_size": len(binary)}
        else:
            output["data"] = predictions.ravel().tolist()
        identity = {} if self._id is None else {"id": self._id}
        return orjson.dumps({"model_name": name, "model_version": version, **identity, "outputs": [output]}), binary
