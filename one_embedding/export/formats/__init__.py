"""The registry of export formats.

To add a format, write a module here that defines `HANDLER` (see `handler.py`), and add its entry to `FORMATS`.
`--help` reads the entries, so this file imports no format's module, and no library, until the format is used.
"""

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .handler import Handler


@dataclass(frozen=True)
class Format:
    """What is known of a format before its code is loaded."""

    module: str  # defines `HANDLER`. A leading dot means this package
    is_folder: bool = False
    options: tuple[str, ...] = ()  # the optional fields of `ExportRequest` that it takes
    needs_model: bool = False  # if so, the source must be a run, and the job has its `model`
    keeps_state: bool = False  # whether it can hold the optimizer's state beside the weights
    import_name: str | None = None  # if `table import` reads its files: what messages call one
    magic: bytes | None = None  # the first bytes of such a file, which identify it whatever its suffix

    def handler(self) -> "Handler":
        handler: Handler = importlib.import_module(self.module, __package__).HANDLER
        return handler


# A format's name is both the value of `--format` and the suffix that selects it.
FORMATS = {
    "parquet": Format(module=".parquet", import_name="Parquet", magic=b"PAR1"),
    "safetensors": Format(module=".safetensors", import_name="a .safetensors file"),
    "lmdb": Format(module=".lmdb", is_folder=True, options=("since",)),
    "oneflow": Format(module=".oneflow", is_folder=True, options=("shards",), keeps_state=True),
    "serving": Format(module=".lmdb", is_folder=True, options=("since", "int8"), needs_model=True),
    "onnx": Format(module="one_embedding.serving.onnx_export", is_folder=True, needs_model=True),
}
