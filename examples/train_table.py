"""Train a small click model on raw 64-bit ids, save it, and load it into a new table."""

import tempfile

import one_embedding as flow

oe = flow.one_embedding


class ClickModel(flow.nn.Module):
    def __init__(self, path):
        super().__init__()
        self.embedding = oe.MultiTableEmbedding(
            "ids",
            embedding_dim=8,
            dtype=flow.float32,
            key_type=flow.int64,
            tables=[oe.make_table_options(oe.make_uniform_initializer(-0.05, 0.05))] * 2,
            store_options=oe.make_device_mem_store_options(path, capacity=1000),
            key_space="per_table",  # user 7 and item 7 are different rows
        )
        self.head = flow.nn.FusedMLP(16, [32], 1, skip_final_activation=True)

    def forward(self, ids):
        return self.head(self.embedding(ids).flatten(1)).squeeze(1)


def batch(size):
    """Users and items. Even users click on even items."""
    ids = flow.randint(0, 500, (size, 2)) * 1_000_000_007
    return ids, (ids % 2 == 0).all(1).float()


def main(folder):
    flow.manual_seed(0)
    model = ClickModel(f"{folder}/table")
    optimizer, log_loss = flow.optim.Adam(model.parameters(), lr=0.01), flow.nn.BCEWithLogitsLoss()
    for _ in range(200):
        ids, labels = batch(256)
        log_loss(model(ids), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    flow.save(model.state_dict(), f"{folder}/checkpoint")

    restored = ClickModel(f"{folder}/another-table")
    restored.load_state_dict(flow.load(f"{folder}/checkpoint"))
    ids, labels = batch(2000)
    with flow.no_grad():
        print(f"rows {restored.embedding.num_rows()}, AUC {flow.roc_auc_score(labels, restored(ids)).item():.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
