"""Cached stores on a GPU: how often they wait, and that no array is freed under a stream's work."""

import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cupy.cuda import compiler, nvrtc

import one_embedding as flow
from one_embedding._io.progress import Progress
from one_embedding.embedding.frozen import FrozenEmbedding
from one_embedding.kernels import backend, tallies
from one_embedding.kernels.cuda import launch
from one_embedding.store.snapshots import catalog
from tests.support import assert_equal, assert_same_rows, contents, floats, ids, oe, read, step

from .emulation import stand_in, streams

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda")]
emulated_only = pytest.mark.skipif(flow.cuda.is_available(), reason="it needs the stand-in's accounts")
STORES = {
    "host": lambda path: oe.make_cached_host_mem_store_options(0.05, path, 10_000),
    "ssd": lambda path: oe.make_cached_ssd_store_options(0.05, path),
    "host and ssd": lambda path: oe.make_cached_ssd_store_options(0.05, path, host_cache_budget_mb=0.1),
}


def train(table, optimizer, batches, gradient):
    for keys, following in itertools.pairwise(batches):
        rows = table(keys)
        table.prefetch(following)
        rows.backward(gradient)
        optimizer.step()


@emulated_only
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("foreseen", [True, False], ids=["right ids", "wrong ids"])
def test_a_steady_step_with_prefetch_waits_four_times(store, foreseen, make_table, rng):
    flow.use_deterministic_algorithms(False)
    table = make_table(8, store=STORES[store])
    optimizer, gradient = flow.optim.SGD(table.parameters(), lr=0.1), floats(rng.random((100, 8)))
    step(table, optimizer, range(3000))
    batches = [ids([*range(30), *rng.integers(0, 3000, 60), *rng.integers(2**20, 2**40, 10)]) for _ in range(30)]
    train(table, optimizer, batches[:5], gradient)
    launches = []
    for keys, following in itertools.pairwise(batches[4:]):
        before, coming = table.stats(), following if foreseen else ids(rng.integers(0, 3000, 100))
        with streams.counting(streams.waits_by_thread) as waits, streams.counting() as queued:
            train(table, optimizer, [keys, coming], gradient)
            table._table._store._prefetcher.wait()
        assert waits.pop(threading.current_thread().name) == 2
        assert waits.total() == 2
        launches.append(queued.total())
        after = table.stats()
        assert after["rows"] == before["rows"] + 10
        for name in ("hits", "misses", "evictions", "prefetched"):
            assert after["tiers"][0][name] > before["tiers"][0][name]
        assert after["tiers"][0]["rows"] == after["tiers"][0]["capacity_rows"]
    assert sum(launches) <= 100 * len(launches)  # now and then, a step also clears the index of erased keys


def live_a_whole_life(table, rng):
    batches, gradient = [ids(keys) for keys in rng.integers(0, 3000, (8, 150))], floats(rng.random((150, 8)))
    train(table, flow.optim.SGD(table.parameters(), lr=0.1), batches, gradient)
    optimizer = flow.optim.Adam(table.parameters(), lr=0.1)  # which widens the rows
    train(table, optimizer, batches, gradient)
    table.save_snapshot("saved")
    train(table, optimizer, batches[:3], gradient)
    table.load_snapshot("saved")
    train(table, optimizer, batches[:4], gradient)
    table(batches[5])
    table.erase(batches[5])
    table.prefetch(batches[6])
    table.to("cpu").to("cuda")
    train(table, optimizer, batches, gradient)
    result = contents(table)
    table.prefetch(batches[0])
    table.close()
    return result


@pytest.mark.parametrize("store", STORES)
def test_growing_widening_loading_moving_and_closing_free_nothing_early(store, make_table, rng):
    state = rng.bit_generator.state
    expected = live_a_whole_life(make_table(8), rng)
    rng.bit_generator.state = state
    assert_same_rows(live_a_whole_life(make_table(8, store=STORES[store]), rng), expected)


@emulated_only
def test_a_cache_whose_columns_belong_to_the_callers_stream_is_caught(make_table, monkeypatch):
    def make_on_the_main_stream(*args):
        with streams.NULL:
            make(*args)
            streams.NULL.synchronize()

    make = backend("cuda").GrowingArray.__init__
    monkeypatch.setattr(backend("cuda").GrowingArray, "__init__", make_on_the_main_stream)
    with pytest.raises(streams.StreamRace, match="freed"), stand_in.installed():
        table = make_table(8, store=STORES["host"])
        optimizer = flow.optim.SGD(table.parameters(), lr=0.1)
        for start in range(0, 400, 20):
            step(table, optimizer, range(start, start + 20))


def test_a_frozen_module_serves_several_threads(make_table, tmp_path, rng):
    table = make_table(8, path=tmp_path)
    step(table, flow.optim.SGD(table.parameters(), lr=0.1), range(2000))
    table.save_snapshot("saved")
    batches = rng.integers(0, 2500, (12, 200))
    expected = [read(table, keys) for keys in batches]
    frozen = FrozenEmbedding.of(catalog.open_snapshot(tmp_path, "saved"), 50_000, "cuda", Progress())
    with ThreadPoolExecutor(3) as threads:
        for rows, wanted in zip(threads.map(lambda keys: frozen(ids(keys)).numpy(), batches), expected, strict=True):
            assert_equal(rows, wanted)


def test_both_languages_have_the_same_tallies():
    source = Path(launch.__file__).with_name("cache.cu").read_text()
    *enums, scratch = re.findall(r"enum \{(.*?)\}", source)
    declared = {name: int(number) for name, number in re.findall(r"(\w+) = (\d+)", " ".join(enums))}
    shared = {name: value for name, value in vars(tallies).items() if name.isupper()}
    assert shared.pop("TALLY_SIZE") == tallies.NEW_ROWS + 1 + len(scratch.split(","))
    assert declared == shared


def test_the_copy_of_wide_rows_compiles():
    program = compiler._NVRTCProgram(launch.source_of("cache.cu"), "cache.cu", method="cubin")
    program.compile((*launch.Variant(wide=4).options, "-arch=sm_90", "--ptxas-options=--warn-on-spills"))
    assert nvrtc.getProgramLog(program.ptr).strip("\0\n ") == ""
