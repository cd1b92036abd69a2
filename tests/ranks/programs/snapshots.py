"""Saving and loading a table, where every rank sees the folder or only its own."""

import os
import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.store.snapshots import catalog
from tests.support import AVAILABLE_MAIN_STORES, assert_equal, new_table, read, step

RANK, SIZE = flow.env.get_rank(), flow.env.get_world_size()
KEYS = np.concatenate([np.arange(-300, 300), [-(2**63), 2**63 - 1]])
action, folder = sys.argv[1], Path(sys.argv[2])


def train(table, keys=KEYS):
    step(table, flow.optim.Adam(table.parameters(), lr=0.1), keys[RANK::SIZE])


def failing(kill, after):
    """Have the last rank fail at one of its renames."""
    calls, replace = iter(range(after)), os.replace

    def rename(*paths):
        if RANK == SIZE - 1 and next(calls, None) is None:
            if kill:
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(28, "No space left on device")
        replace(*paths)

    return mock.patch.object(catalog.os, "replace", rename)


if action == "save":
    with new_table(folder / "table", admit_after=2, admission_mb=1) as table:
        train(table), train(table), train(table, KEYS[:50]), train(table, np.arange(1000, 1010))
        table.save_snapshot("first")
        flow.save(table.state_dict(), folder / "checkpoint")
        assert table.num_rows() == len(KEYS) > table.stats()["rows"] > len(KEYS) / SIZE / 2

elif action == "load":
    for store in AVAILABLE_MAIN_STORES:
        with new_table(folder / "table", store=store, admit_after=2, admission_mb=1) as table:
            table.load_snapshot("first")
            table.save_snapshot(f"{SIZE} ranks, {store}")
            table.load_state_dict(flow.load(folder / "checkpoint", global_src_rank=0))
            table.save_snapshot(f"{SIZE} ranks, {store}, by checkpoint")
            train(table, np.arange(1000, 1020))  # the first ten were counted before
            assert table.num_rows() == len(KEYS) + 10

elif action == "apart":
    own = folder / f"host-{RANK}"
    with new_table(own) as table:
        train(table), table.save_snapshot("day"), flow.save(table.state_dict(), own / "checkpoint")
        expected = read(table, KEYS)
        for renames in range(2):
            train(table)
            with failing(False, renames), pytest.raises(OSError, match="No space"):
                table.save_snapshot("day")
            table.load_snapshot("day")
            assert_equal(read(table, KEYS), expected)
        train(table)
        table.load_state_dict(flow.load(own / "checkpoint", global_src_rank=0))
        assert_equal(read(table, KEYS), expected)

        train(table), table.save_snapshot("damaged"), train(table)
        expected = read(table, KEYS)
        if RANK == 1:
            for segment in own.glob("*/snapshots/damaged/*/*.seg"):
                content = segment.read_bytes()
                segment.unlink(), segment.write_bytes(content[:200] + bytes(20) + content[220:])
        with pytest.raises(OSError, match="damaged"):
            table.load_snapshot("damaged")
        assert_equal(read(table, KEYS), expected)
        table.delete_snapshot("damaged")
        assert table.list_snapshots() == ["day"]

elif action == "elsewhere":
    with new_table(folder / f"host-{RANK}") as table, pytest.raises(OSError, match=r"missing the shard.*table reshard"):
        table.load_snapshot("day")

else:  # killed in a save, and then started again
    with new_table(folder / (f"host-{RANK}" if sys.argv[3] == "apart" else "table")) as table:
        if action == "die":
            train(table), table.save_snapshot("day"), train(table)
            with failing(True, 1):
                table.save_snapshot("day")
        table.load_snapshot("day")
        assert (table.stats()["step"], table.num_rows()) == (1, len(KEYS))
        train(table), table.save_snapshot("day"), table.load_snapshot("day")
        assert table.stats()["step"] == 2
