"""The emulation catches faults: each broken kernel fails the test that the sound one passes."""

import itertools

import numpy as np
import pytest

import one_embedding as flow
from one_embedding.kernels import backend
from one_embedding.kernels.arrays import pinned_empty
from one_embedding.kernels.cuda import launch
from tests.kernels import test_batches, test_index
from tests.ops import test_against_torch
from tests.ops.cases import CASES

from .emulation import kernels, stand_in, streams

pytestmark = [pytest.mark.usefixtures("cuda"), pytest.mark.skipif(flow.cuda.is_available(), reason="there is a GPU")]


def claims(rng):
    test_index.test_new_keys_claim_distinct_slots("cuda", rng)


def deduplication(rng):
    test_batches.test_keys_come_in_order_of_first_appearance(50_000, (), backend("cuda"), rng)


def counting(rng):
    test_batches.test_found_keys_are_counted(backend("cuda"), rng)


def gathering(rng):
    test_batches.test_gather_takes_rows_fresh_values_or_zeros(100, 260, backend("cuda"), rng)


def interaction(rng):
    test_against_torch.test_matches_torch(next(case for case in CASES if "dot_feature" in case.name), "cuda")


@pytest.mark.parametrize(
    ("test", "sound", "broken", "message"),
    [
        (claims, "replace(&entries[place].value, seen, value + 1)", "(entries[place].value = value + 1)", None),
        (claims, "slot = fetch_add(size, 1);", "slot = (*size)++;", None),
        (deduplication, "first = ~atomicCAS(&seen[place], 0u, ~(u32)i);", "seen[place] = ~(u32)i;", None),
        (interaction, "__syncthreads();\n  return {shared,", "return {shared,", "tolerance"),
        (counting, "atomicAdd(&in_block, found);\n  __syncthreads();", "atomicAdd(&in_block, found);", None),
        (counting, "in_block = 0;\n  __syncthreads();", "{ in_block = 0; __syncthreads(); }", "barrier"),
        (gathering, "store(out + i * dim + column, key", "store(out + (i + 1) * dim + column, key", "outside"),
        (gathering, "load(row + column));\n", "load(row + (column ? column - 1 : 0)));\n", "misaligned"),
    ],
    ids=["CAS", "add", "dedup CAS", "barrier", "second barrier", "divergent barrier", "bounds", "alignment"],
)
def test_a_planted_fault_is_caught(test, sound, broken, message, monkeypatch, rng):
    def with_fault(code, options):
        planted.append(code.count(sound))
        return stand_in.RawModule(code.replace(sound, broken), options)

    def forget_kernels():
        launch._module.cache_clear()
        launch.kernel.cache_clear()

    test(rng)
    planted = []
    monkeypatch.setattr(kernels, "seeds", itertools.count(1))
    monkeypatch.setattr(stand_in.cupy, "RawModule", with_fault)
    forget_kernels()
    try:
        with pytest.raises(AssertionError, match=message):
            test(rng)
    finally:
        forget_kernels()
    assert max(planted) == 1


def test_the_stand_in_is_as_strict_as_cupy():
    xp = stand_in.cupy
    array, before = xp.ones(3), streams.waits.count
    for misuse in (lambda: array + np.ones(3), lambda: np.asarray(array), lambda: xp.sum(np.ones(3))):
        with pytest.raises(TypeError):
            misuse()
    for absent in (lambda: xp.errstate, lambda: array.setflags, lambda: array.sum(initial=0)):
        with pytest.raises((AttributeError, TypeError)):
            absent()
    assert isinstance(array.sum(), xp.ndarray)
    assert streams.waits.count == before
    bool(array[0]), array[array > 0], array.get()
    assert streams.waits.count == before + 3


def test_an_argument_of_the_wrong_type_is_caught():
    xp = stand_in.cupy
    with pytest.raises(AssertionError, match="slots"):
        backend("cuda").count_found(xp.zeros(1, np.int32), xp.ones(1, np.int64), xp.zeros(2, np.int64))


def test_a_missing_wait_between_streams_is_caught():
    array = stand_in.cupy.ones(3)
    with streams.Stream(), pytest.raises(streams.StreamRace):
        array.sum()
    with backend("cuda").aside(backend("cuda").mark()):
        assert array.sum().item() == 3


@pytest.mark.parametrize("precaution", [None, "the host waits", "its stream waits"])
def test_freeing_an_array_under_another_streams_work_is_caught(precaution):
    def lend():
        with stand_in.installed():
            array, side = stand_in.cupy.ones(3), streams.Stream()
            side.wait_event(backend("cuda").mark())
            with side:
                array.fill(2)
                done = backend("cuda").mark()
            if precaution == "the host waits":
                done.synchronize()
            if precaution == "its stream waits":
                streams.NULL.wait_event(done)
            del array

    if precaution is None:
        with pytest.raises(streams.StreamRace, match="freed"):
            lend()
    else:
        lend()


def test_freeing_pinned_memory_ahead_of_its_copy_is_caught():
    kept = stand_in.cupy.ones(3).get(out=pinned_empty((3,), np.float64), blocking=False)
    assert kept.tolist() != [1, 1, 1]
    streams.NULL.synchronize()
    assert kept.tolist() == [1, 1, 1]
    with pytest.raises(streams.StreamRace, match="freed"), stand_in.installed():
        stand_in.cupy.ones(3).get(out=pinned_empty((3,), np.float64), blocking=False)


def test_a_graph_may_not_outlive_an_array_that_it_uses():
    xp, stream = stand_in.cupy, streams.Stream()
    source, target = xp.ones(3), xp.zeros(3)
    with stream:
        stream.begin_capture()
        xp.copyto(target, source)
        graph = stream.end_capture()
    graph.launch()
    assert target.tolist() == [1, 1, 1]
    del source
    with pytest.raises(AssertionError, match="was freed"):
        graph.launch()
