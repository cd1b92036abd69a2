"""What the features of long-lived tables cost: admission with eviction, and PyTorch's module."""

import functools
import time

import numpy as np

import one_embedding as flow

from .harness import isolated, median_ms
from .lookup import BATCH, EPSILON, RATE, RULES, SETTINGS, workload
from .results import Result
from .workload import Tables, oe

TURN = 10  # steps; sides take turns, so that the machine's moods hit all alike
BOUND = 1_000_000


def stepper(table, optimizer, gradient):
    def step(ids):
        table(ids).backward(gradient)
        optimizer.step()
        optimizer.zero_grad()

    return step


def clocked(function, seconds):
    def call(*args):
        start = time.perf_counter()
        result = function(*args)
        seconds[-1] += time.perf_counter() - start
        return result

    return call


def bounded(folder, dim, rule, steps):
    """Return the mean ms of a step on a filled table, of one on a bounded table, and of its admission and eviction."""
    tables = Tables(2_000_000 if dim == 16 else 1_000_000)
    gradient = flow.from_numpy(workload(dim)[2])
    make = flow.optim.SGD if rule == "sgd" else functools.partial(flow.optim.Adagrad, eps=EPSILON)
    plain, limited = (
        tables.make_table(dim, oe.make_device_mem_store_options(f"{folder}/{number}", tables.total), **options)
        for number, options in enumerate([{}, {"admit_after": 2, "max_rows": BOUND}])
    )
    optimizers = [make(table.parameters(), lr=RATE) for table in (plain, limited)]
    tables.fill(plain, optimizers[0])
    sides = [stepper(table, optimizer, gradient) for table, optimizer in zip((plain, limited), optimizers, strict=True)]
    batches = (flow.from_numpy(tables.keys(tables.rows(BATCH, number))) for number in range(10**9))
    while limited.num_rows() < 0.95 * BOUND:
        sides[1](next(batches))
    # The bounded table is the smaller, so the difference between the steps would flatter it.
    seconds, passes, engine = np.zeros(3), 0, limited._table
    for owner, name in [
        (engine, "_refused"),
        (engine._admission, "age"),
        (engine, "_victims_after"),
        (engine._local, "drop"),
    ]:
        setattr(owner, name, clocked(getattr(owner, name), seconds))
    for _ in range(steps // TURN):
        turn = [next(batches) for _ in range(TURN)]
        for number, side in enumerate(sides):
            for ids in turn:
                rows, start = limited.num_rows(), time.perf_counter()
                side(ids)
                seconds[number] += time.perf_counter() - start
                passes += limited.num_rows() < rows
    assert passes and limited.num_rows() <= BOUND
    return 1000 * seconds / steps


def module_step(folder, dim, rule, in_pytorch):
    """Return the table, its step and its batches."""
    tables, batches, gradient = workload(dim)
    store = oe.make_device_mem_store_options(folder, tables.total)
    stack, options = flow, {"lr": RATE} if rule == "sgd" else {"lr": RATE, "eps": EPSILON}
    if in_pytorch:
        import torch as stack

        from one_embedding import torch as bridge

        table = tables.make_table(dim, store, bridge.MultiTableEmbedding)
    else:
        table = tables.make_table(dim, store)
    optimizer = (stack.optim.SGD if rule == "sgd" else stack.optim.Adagrad)(table.parameters(), **options)
    optimizer = bridge.Optimizer(optimizer, [table]) if in_pytorch else optimizer
    for keys in tables.all_keys():
        stepper(table, optimizer, stack.zeros(len(keys), dim))(stack.from_numpy(keys))
    batches = [stack.from_numpy(tables.keys(rows)) for rows in batches]
    return table, stepper(table, optimizer, stack.from_numpy(gradient)), batches


def module_steps(folder, dim, rule, rounds):
    """The two take turns in one process, since they differ by less than two processes do."""
    sides = [module_step(f"{folder}/{in_pytorch}", dim, rule, in_pytorch) for in_pytorch in (False, True)]
    times = [[median_ms(step, batches) for _, step, batches in sides] for _ in range(3 * rounds)]
    np.testing.assert_allclose(*(table(ids[0]).detach().numpy() for table, _, ids in sides), rtol=1e-5, atol=1e-6)
    return np.median(times, 0)


def results(rounds):
    for dim, rule in SETTINGS:
        plain, _, own = isolated(bounded, dim, rule, 100 * rounds)
        title = f"Admission and eviction, dim {dim}, {RULES[rule]}"
        yield Result(title, "ms", own, "a filled table's step", plain, 0.1, at_most=True)
    for dim, rule in SETTINGS:
        ours, theirs = isolated(module_steps, dim, rule, rounds)
        yield Result(f"PyTorch's module, dim {dim}, {RULES[rule]}", "ms", theirs, "ours", ours, 1.05, at_most=True)
