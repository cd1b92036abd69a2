"""The run folder: all that scoring needs, under relative names, so that it can be moved."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .. import nn
from ..core.devices import device
from ..embedding.frozen import FrozenEmbedding
from ..serialization import load, save
from ..store import catalog, files
from ..store.paths import RUN_INDEX, RUN_TABLE
from ..store.progress import Progress
from .data.schema import Schema
from .models import MODELS
from .settings import Machine, Settings

VERSION = 1
SNAPSHOT = "final"
_KIND = "one-embedding run"
_DENSE = "dense"


def is_run(folder: Path) -> bool:
    return (folder / RUN_INDEX).is_file()


def _dense_weights(model: nn.Module) -> dict[str, Any]:
    return {name: value.detach().cpu() for name, value in model.named_parameters() if value._rows is None}


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: Settings
    schema: Schema

    def make_model(self, table: nn.Module) -> nn.Module:
        return MODELS[self.settings.model](table, len(self.schema.dense), len(self.schema.sparse))

    def save(self, model: nn.Module, results: dict[str, Any]) -> None:
        """Save a model whose table is at `folder / RUN_TABLE`."""
        model.embedding.save_snapshot(SNAPSHOT)
        save(_dense_weights(model), self.folder / _DENSE)
        body = {"settings": asdict(self.settings), "schema": asdict(self.schema), "results": results}
        files.write_document(self.folder / RUN_INDEX, _KIND, VERSION, body)

    @classmethod
    def read(cls, folder: Path) -> "Run":
        if not is_run(folder):
            raise FileNotFoundError(f"{folder} is not a run: it has no {RUN_INDEX}. Give the --out folder of `train`.")
        body = files.read_document(folder / RUN_INDEX, _KIND, VERSION)
        return cls(folder, Settings(**body["settings"]), Schema(**body["schema"]))

    def dense_weights(self) -> dict[str, Any]:
        return load(self.folder / _DENSE, map_location="cpu")

    def open_model(self, machine: Machine, progress: Progress) -> nn.Module:
        """Return the trained model, whose table is read in place."""
        snapshot = catalog.open_snapshot(self.folder / RUN_TABLE, SNAPSHOT)
        table = FrozenEmbedding(snapshot, int(machine.cache_mb * 2**20), device(machine.device).type, progress)
        model = self.make_model(table).to(machine.device)
        saved = self.dense_weights()
        if {name: value.shape for name, value in saved.items()} != {n: v.shape for n, v in model.named_parameters()}:
            raise ValueError(f"{self.folder / _DENSE} holds the weights of another model.")
        model.load_state_dict(saved)
        return model.eval()
