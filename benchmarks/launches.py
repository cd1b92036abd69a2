"""What the trainer's DLRM step queues for a GPU, counted on the stand-in, with its replay and without."""

import statistics
from unittest import mock

import pyarrow as pa

from one_embedding import train
from one_embedding.data.synthetic import synthetic_log
from one_embedding.train import learner
from tests.cuda.emulation import stand_in, streams

from .harness import isolated
from .results import Result

STEPS, BATCH = 25, 16


def queued(folder, replays):
    """Return the mean of the last eight steps, of which one ages the admission counters, and the loss."""
    counts = {"parts_of": [], "step": []}

    def counted(name):
        method = getattr(learner.Learner, name)

        def call(*args):
            with streams.counting() as work:
                result = method(*args)
            counts[name].append(work.total())
            return result

        return mock.patch.object(learner.Learner, name, call)

    options = {"model": "dlrm", "device": "cuda", "batch_size": BATCH, "epochs": 1, "valid": 0, "hidden": [16, 8]}
    if not replays:
        mock.patch.object(learner, "_can_replay", return_value=False).start()
    with stand_in.installed(), counted("parts_of"), counted("step"):
        loss = train.fit(pa.concat_tables(synthetic_log(STEPS * BATCH, 0)), folder, **options)["train_loss"]
    return sum(statistics.mean(own[-8:]) for own in counts.values()), loss


def results(rounds):
    (own, loss), (eager, eager_loss) = (isolated(queued, replays) for replays in (True, False))
    assert loss == eager_loss
    title = "Launches, copies and events in the trainer's step"
    yield Result(
        title, "calls", own, "the bound", 30, 1, at_most=True, note=f"on the stand-in; without replay: {eager:.0f}"
    )
