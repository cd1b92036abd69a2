"""Weights as safetensors: a vector `key` and a matrix `embedding`."""

import importlib
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from ..._io.files import write_at
from ...store.errors import KeyTypeError
from ...store.rows import MAX_ROW_FLOATS, RowLayout, Rows
from ..keys_and_weights import EMBEDDING, KEY, ORIGIN, as_keys, as_weights, origin_of
from .handler import ExportJob, Handler

_KEY_TYPES = ("I64", "I32", "I16", "I8", "U64", "U32", "U16", "U8")
_WEIGHT_TYPES = ("F32", "F16", "BF16", "F64", *_KEY_TYPES)


def _write(job: ExportJob) -> dict[str, Any]:
    """The library writes only tensors that are whole in memory, so the header is made here."""
    count = job.source.rows
    key_bytes, row_bytes = 8 * count, 4 * job.dim
    entries = {
        "__metadata__": {ORIGIN: json.dumps(origin_of(job.source.description, count, job.dim))},
        KEY: {"dtype": "I64", "shape": [count], "data_offsets": [0, key_bytes]},
        EMBEDDING: {
            "dtype": "F32",
            "shape": [count, job.dim],
            "data_offsets": [key_bytes, key_bytes + count * row_bytes],
        },
    }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    start, done = 8 + len(header), 0
    with job.draft() as draft, draft.open("xb", buffering=0) as file:
        write_at(file.fileno(), struct.pack("<Q", len(header)) + header, 0)
        for rows in job.weights():
            write_at(file.fileno(), np.ascontiguousarray(rows.keys), start + 8 * done)
            write_at(file.fileno(), np.ascontiguousarray(rows.values), start + key_bytes + row_bytes * done)
            done += len(rows.keys)
    return {}


class SafetensorsRows:
    """A file with a single matrix, such as a saved `torch.nn.Embedding`, has its row numbers for keys."""

    def __init__(self, path: Path, key: str | None, embedding: str | None) -> None:
        self._path = path
        with self._open() as file:
            names = file.keys()
            shapes = {name: file.get_slice(name).get_shape() for name in names}
            types = {name: file.get_slice(name).get_dtype() for name in names}
            self.origin = (file.metadata() or {}).get(ORIGIN)
        self._embedding = embedding or (names[0] if len(names) == 1 else EMBEDDING)
        self._key = key or (KEY if KEY in names else None)
        found = f"It has {', '.join(f'{name} {tuple(shape)}' for name, shape in list(shapes.items())[:20])}."
        shape = shapes.get(self._embedding, ())
        if len(shape) != 2 or not 0 < shape[1] <= MAX_ROW_FLOATS:
            raise ValueError(f"{path} has no matrix {self._embedding!r}. {found} Name one with --embedding-name.")
        self.rows, self.dim = shape
        if self._key is None and embedding is None and len(names) > 1:
            self._key = KEY  # the keys may be there under another name, so row numbers would be a guess
        if self._key is not None and shapes.get(self._key) != [self.rows]:
            raise ValueError(f"{path} has no vector {self._key!r} of {self.rows} keys. {found} Use --key-name.")
        if self._key is not None and types[self._key] not in _KEY_TYPES:
            raise KeyTypeError(
                f"{path}: keys must be integers, but {self._key!r} holds {types[self._key]} values. "
                "Name another vector with --key-name."
            )
        if types[self._embedding] not in _WEIGHT_TYPES:
            raise KeyTypeError(
                f"{path}: {self._embedding!r} holds {types[self._embedding]} values, which cannot be read. "
                "Save it as float32, float16, bfloat16 or float64."
            )
        if types[self._embedding] == "BF16":
            importlib.import_module("ml_dtypes")  # adds bfloat16 to NumPy. It can take a second to load

    def _open(self) -> Any:
        try:
            return safetensors.safe_open(self._path, "numpy")
        except safetensors.SafetensorError as error:
            raise ValueError(
                f"{self._path} is not a whole safetensors file, or has a dtype that is unknown: {error}"
            ) from error

    def scan(self) -> Iterator[Rows]:
        size = RowLayout(self.dim).batch_rows
        for start in range(0, self.rows, size):
            stop = min(start + size, self.rows)
            with self._open() as file:  # anew for each batch, or its mapped pages would stay resident
                keys = np.arange(start, stop) if self._key is None else file.get_slice(self._key)[start:stop]
                weights = as_weights(self._path, file.get_slice(self._embedding)[start:stop])
            yield Rows.unused(as_keys(self._path, keys), weights)


HANDLER = Handler(_write, open_rows=SafetensorsRows)
