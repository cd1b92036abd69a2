"""`export --format onnx`: a model for programs in other languages. `onnx_export.md` is the folder's own manual."""

import json
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from .._io.files import children
from ..data.chunks import RULES
from ..data.examples import Examples, convert, raw_numbers
from ..data.schema import Schema
from ..embedding.keys import hash_keys, seed_of
from ..export.formats.handler import ExportJob, Handler
from ..export.formats.lmdb import stored_rows, write_rows_with_totals
from ..tracing import require_runtime
from ..train.options import Machine
from ..train.run import FinishedRun, Run
from ..train.stored_model import StoredModel, dense_weights
from .requests import chunks_of, keys_of, sample_row

require_runtime()

from ..train.graph_scorer import GraphScorer, graph_of  # noqa: E402
from ..train.model_graph import Encoded, ModelGraph, Table  # noqa: E402

MODEL, DESCRIPTION, MANUAL, ROWS_FOLDER = "model.onnx", "description.json", "README.md", "rows"
MOST_BYTES = 2_000_000_000  # an ONNX file cannot pass 2 GiB
_BYTES_PER_KEY = 17  # it and its row's number, as ONNX writes them
_FORMAT_VERSION = 1
# Values, and their texts under the newest rules and under the first.
_WORKED_EXAMPLES = [
    ("u42", "u42", "u42"), (" Zoë ", "Zoë", "Zoë"), (260, "260", "260"), (-7, "-7", "-7"), ("260.0", "260", "260"),
    ("2.50", "2.5", "2.50"), ("007", "007", "007"), (True, "1", "true"), (None, "", ""),
    ("2024-03-04T18:30:00Z", "1709577000000", "2024-03-04T18:30:00Z"),
]  # fmt: skip


def holds_rows(graph: ModelGraph) -> bool:
    dense = sum(weight.numpy().nbytes for weight in graph.stored.weights.values())
    return dense + graph.stored.row_count * (4 * graph.default_rows.shape[1] + _BYTES_PER_KEY) <= MOST_BYTES


def inputs_of(graph: ModelGraph, data: Any) -> dict[str, np.ndarray]:
    schema, examples, numbers = graph.stored.run.schema, [], []
    for chunk, spelling in chunks_of(data, schema):
        examples.append(convert(chunk, schema, spelling, read_targets=None))
        columns = (raw_numbers(chunk, schema, name, spelling[name]) for name in schema.dense)
        numbers.append(np.concatenate([np.empty((0, len(chunk.columns))), *columns]).T)
    if not examples:
        raise ValueError("The input has no rows.")
    encoded = Encoded.of(Examples.join(examples))._replace(numbers=np.ascontiguousarray(np.concatenate(numbers)))
    return graph.feed(encoded, holds_rows(graph))[0]


def _hashing(schema: Schema, name: str) -> dict[str, Any]:
    # As text, because JavaScript, and many JSON libraries, would round a 64-bit integer.
    return {"feature": schema.feature_of(name), "seed": str(seed_of(schema.feature_of(name)))}


def _worked_examples(schema: Schema) -> list[dict[str, Any]]:
    examples = []
    for name in [*schema.sparse, *schema.bags][:1]:
        for value, newest_text, first_text in _WORKED_EXAMPLES:
            text, key = newest_text if schema.rules == RULES else first_text, keys_of(name, [value], schema)[0]
            assert key == hash_keys(schema.feature_of(name), [text])[0]
            examples.append({"column": name, "value": value, "text": text, "key": str(key)})
    return examples


def _description(graph: ModelGraph) -> dict[str, Any]:
    schema, is_whole = graph.stored.run.schema, holds_rows(graph)
    keys = [{"column": name, **_hashing(schema, name)} for name in schema.sparse]
    for name, part in zip(schema.time_parts, ("hour", "weekday"), strict=False):
        keys.append({"column": schema.time, "part": part, **_hashing(schema, name)})
    bags = [{"column": name, **_hashing(schema, name)} for name in schema.bags]
    if not is_whole:
        for field, row in zip([*keys, *bags], graph.default_rows.tolist(), strict=True):
            field["default_row"] = row
    row = sample_row(schema)
    scorer = GraphScorer(graph)
    (scored,) = scorer.score(convert(chunk, schema, own, None) for chunk, own in chunks_of([row], schema))
    inputs = {
        name: (array.astype(str) if array.dtype == np.int64 else array).tolist()
        for name, array in inputs_of(graph, [row]).items()
    }
    return {
        "format": "one-embedding onnx export",
        "format_version": _FORMAT_VERSION,
        "version": graph.stored.version,
        "labels": list(schema.labels),
        "inputs": {name: port._asdict() for name, port in graph.ports(True, is_whole).items()},
        "numbers": [{"column": name, "length": schema.vectors.get(name)} for name in schema.dense],
        "keys": keys,
        "bags": bags,
        "rows": None if is_whole else ROWS_FOLDER,
        "value_rules": schema.rules,
        "list_separator": schema.reading.list_separator,
        "tames_weights": schema.dense_transform == "log",
        "time_zone": schema.time_zone,
        "example_keys": _worked_examples(schema),
        "example": {"row": row, "inputs": inputs, "prediction": scorer.predictions(scored.outputs)[0].tolist()},
    }


def _write(job: ExportJob) -> dict[str, Any]:
    assert job.model is not None
    if job.snapshot_name != job.model.snapshot_name:
        raise ValueError("--format onnx exports a run's final model. Leave out --snapshot.")
    run = Run.from_description(job.request.source, job.model.description)
    if run.is_retrieval:
        raise ValueError(
            "A model that recommends has no ONNX graph. Use --format serving, or --column for its vectors."
        )
    snapshots: Any = job.model.snapshot, {"weights": dense_weights(job.model.dense, run)}, job.model.totals
    graph = graph_of(StoredModel.of_run(FinishedRun(run, *snapshots), Machine(), job.progress), None)
    with job.draft() as folder:
        folder.mkdir()
        table = None
        if holds_rows(graph):
            keys, rows = [np.empty(0, np.int64)], [graph.default_rows[:0]]
            for part in stored_rows(job, folder):
                keys.append(part.keys)
                rows.append(part.values)
            table = Table(np.concatenate(keys), np.concatenate(rows))
        else:
            write_rows_with_totals(job, folder / ROWS_FOLDER)
        (folder / MODEL).write_bytes(graph.for_export(table))
        (folder / DESCRIPTION).write_text(json.dumps(_description(graph), indent=1, ensure_ascii=False), "utf-8")
        (folder / MANUAL).write_bytes(resources.files(__package__).joinpath("onnx_export.md").read_bytes())
    return {"holds_rows": table is not None}


def _is_onnx_export(path: Path) -> bool:
    """The whole folder is replaced, so it must hold nothing else."""
    names = {child.name for child in children(path)} if path.is_dir() else set()
    return {MODEL, DESCRIPTION} <= names <= {MODEL, DESCRIPTION, MANUAL, ROWS_FOLDER}


HANDLER = Handler(_write, is_replaceable=_is_onnx_export)
