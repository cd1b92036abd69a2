"""The trace of a model, from its fields' rows to its predictions."""

from typing import Any

import numpy as np

from .._tensor import Tensor
from ..ops.creation import from_numpy
from ..tracing.graph import Axis, NotTraceable
from ..tracing.trace import Sizes, Tensors, trace
from .models.features import MAX_HISTORY
from .ranking_model import RankingModel
from .run import Run

# The names of the trace's inputs, as `RankingModel.outputs_of` takes them, and of its outputs.
DENSE, ROWS, TOTALS, PAST, MASK = (f"features/{name}" for name in ("dense", "rows", "totals", "past{}", "mask{}"))
OUTPUTS, PREDICTIONS = "outputs", "predictions"
_ROWS_AXIS = Axis(ROWS, 0)
_USUAL_ROWS = 17


def trace_of(run: Run, model: RankingModel) -> dict[str, Any]:
    """Return a graph's description, or else the reason for there being none, as `refused`."""
    schema, random = run.schema, np.random.default_rng(0)
    histories = [(PAST.format(number), MASK.format(number)) for number in range(len(model.histories))]
    fields = len(schema.ids) + len(schema.bags) + len(schema.bin_edges)

    def make_inputs(sizes: Sizes) -> Tensors:
        rows = sizes[_ROWS_AXIS]
        arrays = {DENSE: random.random((rows, len(schema.means))), ROWS: random.random((rows, fields, model.row_width))}
        if run.settings.rates:
            arrays[TOTALS] = random.random((rows, len(run.settings.rates), 1 + len(schema.labels)))
        for past, mask in histories:
            arrays[mask] = np.ones((rows, sizes[Axis(mask, 1)]))
            arrays[past] = random.random((*arrays[mask].shape, model.row_width))
        return {name: from_numpy(array.astype(np.float32)).to(model.prior.device) for name, array in arrays.items()}

    def run_model(x: Tensors) -> dict[str, Tensor]:
        outputs = model.outputs_of(x[DENSE], x[ROWS], x.get(TOTALS), [(x[past], x[mask]) for past, mask in histories])
        return {OUTPUTS: outputs, PREDICTIONS: run.task.predicted(outputs)}

    usual = {_ROWS_AXIS: min(_USUAL_ROWS, model.rows_at_once), **{Axis(mask, 1): MAX_HISTORY for _, mask in histories}}
    state = {name: tensor for name, tensor in model.eval().state_dict().items() if isinstance(tensor, Tensor)}
    try:
        return trace(run_model, make_inputs, usual, state).described()
    except NotTraceable as refusal:
        return {"refused": str(refusal)}
    except Exception as error:  # whatever a user's module raises here, its training must not be lost
        return {"refused": f"on sample rows it raises {error!r}"}
