"""TorchRec's DLRM dense layers on a table that lives on an SSD. Needs `pip install torch torchrec`."""

import tempfile

import torch
from torchrec.models.dlrm import DenseArch, InteractionArch, OverArch

import one_embedding as flow
from one_embedding.torch import MultiTableEmbedding, Optimizer

DENSE, SPARSE, DIM, BATCH, STEPS = 13, 26, 16, 1024, 300


class DLRM(torch.nn.Module):
    def __init__(self, folder):
        super().__init__()
        tables = [flow.make_table_options(flow.make_uniform_initializer(-0.05, 0.05))] * SPARSE
        store = flow.make_cached_ssd_store_options(cache_budget_mb=4, persistent_path=folder)
        self.table = MultiTableEmbedding("ids", DIM, torch.float32, torch.int64, tables, store, key_space="per_table")
        self.bottom, self.pairs = DenseArch(DENSE, [64, DIM]), InteractionArch(SPARSE)
        self.top = OverArch(DIM + SPARSE * (SPARSE + 1) // 2, [128, 1])

    def forward(self, dense, ids):
        return self.top(self.pairs(self.bottom(dense), self.table(ids))).squeeze(1)


def batch():
    """Return ids with a long tail. The first two columns decide the click."""
    ids = (torch.rand(BATCH, SPARSE) ** -3).clamp(max=2**50).long()
    return torch.randn(BATCH, DENSE), ids, (ids[:, :2] % 2).any(1).float()


def main():
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        model = DLRM(f"{folder}/trained")
        optimizer = Optimizer(torch.optim.Adagrad(model.parameters(), lr=0.05), [model.table])
        coming = batch()
        for _ in range(STEPS):
            (dense, ids, clicks), coming = coming, batch()
            model.table.prefetch(coming[1])
            torch.nn.functional.binary_cross_entropy_with_logits(model(dense, ids), clicks).backward()
            optimizer.step()
            optimizer.zero_grad()

        copy = DLRM(f"{folder}/copy")
        copy.load_state_dict(model.state_dict())
        dense, ids, clicks = coming
        with model.table, copy.table, torch.no_grad():
            accuracy = ((copy(dense, ids) > 0) == clicks).float().mean()
            print(f"rows {copy.table.num_rows()}, accuracy {accuracy:.2f}")


if __name__ == "__main__":
    main()
