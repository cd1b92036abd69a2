"""Steps while one rank's disk is full."""

import sys
from pathlib import Path

import pytest

import one_embedding as flow
from one_embedding.transport.world import WORLD
from tests.store.disk import no_room
from tests.store.full_disks import KEYS, LIMITS, RANK, train_through_full_disks
from tests.support import AVAILABLE_MAIN_STORES, assert_equal, ids, new_table, read, step

folder = Path(sys.argv[1])
for store in AVAILABLE_MAIN_STORES[2:]:
    for name, options in LIMITS.items():
        failed = train_through_full_disks(folder / f"{store} {name}", ["device_mem", store], options)
        assert failed and WORLD.all_gather_object("comparing failures", failed) == [failed] * 2

with new_table(folder / "widening", store="log") as table:  # only rank 0 finds room for Adam's state
    step(table, flow.optim.SGD(table.parameters()), KEYS)
    expected, optimizer = read(table, KEYS), flow.optim.Adam(table.parameters())
    table(ids(KEYS)).sum().backward()
    with pytest.raises(OSError, match="File too large"):
        if RANK == 0:
            optimizer.step()
        with no_room():
            optimizer.step()
    table.save_snapshot("saved"), table.load_snapshot("saved")
    assert_equal(read(table, KEYS), expected)
