"""Criteo-shaped ids, and our table filled for them."""

import math

import numpy as np

import one_embedding as flow
from one_embedding.data.synthetic import CRITEO_TABLE_SIZES, power_law_ranks

oe = flow.one_embedding
_ODD = 0x2545F4914F6CDD1D
_PRIME = 1_000_000_007


class Tables:
    """26 tables. Peers get row numbers, and we get raw 64-bit keys for the same rows."""

    def __init__(self, max_rows, share=1):
        self.sizes = [math.ceil(share * min(size, max_rows)) for size in CRITEO_TABLE_SIZES]
        self.offsets = np.cumsum([0, *self.sizes[:-1]])
        self.total = sum(self.sizes)

    def rows(self, batch_size, number):
        """Return batch `number` as `(batch_size, 26)` row numbers, the hot ones scattered over each table."""
        random = np.random.default_rng(number)
        return np.stack([power_law_ranks(random, size, batch_size) * _PRIME % size for size in self.sizes], 1)

    def keys(self, rows):
        return (rows + self.offsets) * _ODD

    def all_keys(self, step=1 << 18):
        for start in range(0, self.total, step):
            yield np.arange(start, min(start + step, self.total)) * _ODD

    def make_table(self, dim, store_options, kind=oe.MultiTableEmbedding, **settings):
        options = [oe.make_table_options(oe.make_uniform_initializer(-0.05, 0.05))] * len(self.sizes)
        return kind("ids", dim, flow.float32, flow.int64, options, store_options, **settings)

    def fill(self, table, optimizer):
        """Give every key a row, by steps whose gradient is zero."""
        for keys in self.all_keys():
            own = keys[flow.env.get_rank() :: flow.env.get_world_size()]
            rows = table(flow.from_numpy(own).to(table.shadow.device))
            rows.backward(flow.zeros_like(rows))
            optimizer.step()
        assert table.num_rows() == self.total

    def initial_weights(self, dim, folder):
        """Return our first values of all rows, for a peer to start from."""
        with self.make_table(dim, oe.make_device_mem_store_options(folder, 1)) as table, flow.no_grad():
            return np.concatenate([table(flow.from_numpy(keys)).numpy() for keys in self.all_keys()])


# The options that give `train` the network of `dlrm.py`, which the peers run too.
PLAIN_DLRM = {"model": "dlrm", "hidden": "512,256", "dense_bins": 0, "rates": "none", "average": False}
