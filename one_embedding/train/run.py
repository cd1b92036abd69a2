"""The run folder: all that scoring needs, under relative names, so that it can be moved."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .. import nn
from ..embedding.stores import make_device_mem_store_options
from ..serialization import load, save
from ..store import catalog, files
from ..store.held import HeldSnapshot
from .data.schema import Schema
from .models import MODELS
from .settings import Settings, make_table

VERSION = 1
INDEX = "run.json"
TABLE = Path("tables", "ids")
SNAPSHOT = "final"
_KIND = "one-embedding run"
_DENSE = "dense"


def is_run(folder: Path) -> bool:
    return (folder / INDEX).is_file()


def _dense_weights(model: nn.Module) -> dict[str, Any]:
    return {name: value.detach() for name, value in model.named_parameters() if value._rows is None}


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    schema: Schema

    def make_model(self, table: nn.Module) -> nn.Module:
        return MODELS[self.settings.model](table, len(self.schema.dense), len(self.schema.sparse))

    def save(self, model: nn.Module, results: dict[str, Any]) -> None:
        """Save a model whose table is at `folder / TABLE`."""
        model.embedding.save_snapshot(SNAPSHOT)
        save(_dense_weights(model), self.folder / _DENSE)
        body = {"settings": asdict(self.settings), "schema": asdict(self.schema), "results": results}
        files.write_document(self.folder / INDEX, _KIND, VERSION, body)

    @classmethod
    def read(cls, folder: Path) -> "Run":
        if not is_run(folder):
            raise FileNotFoundError(f"{folder} is not a run: it has no {INDEX}. Give the --out folder of `train`.")
        body = files.read_document(folder / INDEX, _KIND, VERSION)
        return cls(folder, Settings(**body["settings"]), Schema(**body["schema"]))

    @contextlib.contextmanager
    def open_model(self) -> Iterator[nn.Module]:
        """Yield the trained model. The run's folder is only read."""
        with (
            tempfile.TemporaryDirectory() as scratch,
            make_table(self.settings, make_device_mem_store_options(scratch, 1)) as table,
        ):
            table.load_snapshot(HeldSnapshot(catalog.open_snapshot(self.folder / TABLE, SNAPSHOT)))
            yield self._with_dense_weights(self.make_model(table))

    def _with_dense_weights(self, model: nn.Module) -> nn.Module:
        saved = load(self.folder / _DENSE, map_location="cpu")
        if saved.keys() != _dense_weights(model).keys():
            raise ValueError(f"{self.folder / _DENSE} holds the weights of another model.")
        model.load_state_dict(saved, strict=False)
        return model.eval()
