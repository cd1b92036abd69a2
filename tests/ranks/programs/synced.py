"""Synchronised batch normalisation equals the plain one on all rows. Also the collectives on joined tensors."""

import copy

import one_embedding as flow
from one_embedding import nn
from tests.support import assert_close

RANK, SIZE = flow.env.get_rank(), flow.env.get_world_size()
flow.manual_seed(0)
whole, weights = flow.randn(7, 3, 2, requires_grad=True), flow.randn(7, 3, 2)
plain = nn.Sequential(nn.BatchNorm1d(3))
synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
own = whole.detach().tensor_split(SIZE)[RANK].clone().requires_grad_()
expected, found = plain(whole), synced(own)
(expected * weights).sum().backward(), (found * weights.tensor_split(SIZE)[RANK]).sum().backward()
for ours, theirs in ((found, expected), (own.grad, whole.grad)):
    assert_close(ours.numpy(), theirs.tensor_split(SIZE)[RANK].numpy(), atol=1e-5)
assert_close(synced[0].running_var.numpy(), plain[0].running_var.numpy())

for shape in ((2 * SIZE,), (SIZE, 2)):
    flow.comm.all_gather_into_tensor(joined := flow.zeros(shape), flow.full((2,), float(RANK)))
    flow.comm.reduce_scatter_tensor(part := flow.zeros(2), joined)
    assert joined.flatten().tolist() == sorted([*range(SIZE)] * 2) and part.tolist() == [RANK * SIZE] * 2
