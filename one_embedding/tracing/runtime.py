"""Handing a graph to ONNX's libraries. Only this module imports them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..version import __version__
from .graph import ELEMENT_TYPES, ML_OPSET, OPSET, Graph, GraphRefused, Node

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # otherwise importing it starts reports to its maker

import onnx
import onnxruntime

_IR_VERSION = 8  # the oldest that has `OPSET`
_FATAL_ONLY = 4  # errors are raised, and need no line on standard error too


class Port(NamedTuple):
    """An input or an output. A size that varies has a name."""

    dtype: str
    shape: Sequence[int | str]


def _node(node: Node) -> Any:
    domain, _, operator = node.operator.rpartition(".")
    # Older releases of ONNX Runtime fail to fuse nodes that have no names.
    return onnx.helper.make_node(operator, node.inputs, [node.output], node.output, domain=domain, **node.attributes)


def serialized(graph: Graph, inputs: Mapping[str, Port], outputs: Mapping[str, Port]) -> bytes:
    """Return the contents of an .onnx file."""
    graph = graph.leading_to(list(outputs))
    ports = (
        [onnx.helper.make_tensor_value_info(name, ELEMENT_TYPES[port.dtype], port.shape) for name, port in own.items()]
        for own in (inputs, outputs)
    )
    opsets = [onnx.helper.make_opsetid("", OPSET), onnx.helper.make_opsetid("ai.onnx.ml", ML_OPSET)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(list(map(_node, graph.nodes)), "one-embedding", *ports),
        ir_version=_IR_VERSION, opset_imports=opsets, producer_name="one-embedding", producer_version=__version__,
    )  # fmt: skip
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in graph.constants.items()
    )
    return model.SerializeToString()


def session_of(model: bytes) -> Any:
    """A session runs on its caller's thread. A pool of its own would spin when idle, and not survive a fork."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # its errors have no narrower base
        raise GraphRefused(f"ONNX Runtime refuses the model's graph: {error}") from error
