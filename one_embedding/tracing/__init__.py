"""Recording the operators that a network runs, as an ONNX graph."""

import importlib.util


def has_runtime() -> bool:
    """Say whether the libraries that run a graph are installed. Recording one needs none of them."""
    return all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "ormsgpack")))


def require_runtime() -> None:
    if not has_runtime():
        raise ImportError("This needs ONNX Runtime. Install it with `pip install 'one-embedding[serve]'`.")
