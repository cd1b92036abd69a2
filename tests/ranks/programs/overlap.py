"""Gradients leave during the backward pass, and a pass that fails on one rank spoils no later one."""

from unittest import mock

import pytest

import one_embedding as flow
from one_embedding import nn
from one_embedding.transport.world import WORLD

model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1)), bucket_size=2)


def backward(hook):
    middle = model[0](flow.ones(1, 1))
    middle.register_hook(hook)
    model.zero_grad(set_to_none=True)
    (model[1](middle) * WORLD.rank).sum().backward()


def fail_on_one_rank(_):
    if WORLD.rank == 1:
        raise KeyError


with pytest.raises(RuntimeError, match="same calls"):
    try:
        backward(fail_on_one_rank)
    except KeyError:
        flow.comm.barrier()

started_midway = []
with mock.patch.object(WORLD, "start_sum", wraps=WORLD.start_sum) as start_sum:
    backward(lambda _: started_midway.append(start_sum.call_count))
assert (started_midway, start_sum.call_count) == ([1], 2)
assert model[1].bias.grad.item() == (WORLD.size - 1) / 2
