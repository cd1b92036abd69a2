"""What the learner needs of a model, whatever its task."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import nn
from .._tensor import Tensor
from ..core.devices import device
from ..data.batches import BATCH_IDS
from ..data.examples import Examples
from ..ops.creation import from_numpy


class TaskModel(nn.Module):
    """It is called with its `inputs`, a lookup of rows, and one of totals or None. Its result has `values`."""

    network: nn.Module
    rows_at_once: int = BATCH_IDS
    ids_at_once: int = BATCH_IDS

    @property
    def device(self) -> device:
        raise NotImplementedError

    def _send(self, array: np.ndarray) -> Tensor:
        return from_numpy(array).to(self.device)

    def inputs(self, batch: Examples) -> Any:
        raise NotImplementedError

    def keys_to_prefetch(self, inputs: Any) -> Sequence[Tensor]:
        raise NotImplementedError

    def own_rows(self) -> Sequence[Tensor]:
        """Return the dense weights that are embeddings, which the table's penalty covers too."""
        return ()

    def dense_state(self) -> dict[str, Any]:
        """Return copies of the weights, on the CPU."""
        return {name: value.to("cpu", copy=True) for name, value in self.state_dict().items()}

    def load_dense_state(self, state: dict[str, Any]) -> None:
        if {name: value.shape for name, value in state.items()} != {n: v.shape for n, v in self.dense_state().items()}:
            raise ValueError("The run's dense weights are those of another model.")
        self.load_state_dict(state, strict=False)
