from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import one_embedding as flow
from tests.support import (
    EDGE_KEYS,
    MAIN_STORES,
    assert_close,
    assert_equal,
    assert_same_rows,
    by_name,
    contents,
    floats,
    golden,
    ids,
    oe,
    read,
    step,
    write_snapshot,
)

GOLDEN = golden("embedding_rows.json")
ZEROS = oe.make_constant_initializer(0)
pytestmark = pytest.mark.usefixtures("device")


def follow_golden_steps(make_table, path, name, options):
    write_snapshot(path, "start", GOLDEN["keys"], GOLDEN["initial_weights"])
    table, seen = make_table(2, path), []
    table.load_snapshot("start")
    optimizer = by_name(name)(table.parameters(), **options)
    for keys, gradient in zip(GOLDEN["ids"], GOLDEN["grads"], strict=True):
        step(table, optimizer, keys, gradient)
        seen.append(read(table, GOLDEN["keys"]))
    return seen, contents(table).take(np.argsort(np.argsort(GOLDEN["keys"])))


def textbook_ftrl(lr, lr_power=-0.5, lambda1=0.0, lambda2=0.0, beta=0.0):
    """McMahan et al., 2013, algorithm 1."""
    w, seen = np.array(GOLDEN["initial_weights"]), []
    n, z = np.full_like(w, 0.1), np.zeros_like(w)
    for keys, gradient in zip(GOLDEN["ids"], GOLDEN["grads"], strict=True):
        for key in set(keys):
            row, g = GOLDEN["keys"].index(key), np.array(gradient)[np.array(keys) == key].sum(0)
            z[row] += g - ((n[row] + g * g) ** -lr_power - n[row] ** -lr_power) / lr * w[row]
            n[row] += g * g
            solved = (np.sign(z[row]) * lambda1 - z[row]) / ((beta + n[row] ** -lr_power) / lr + lambda2)
            w[row] = np.where(np.abs(z[row]) <= lambda1, 0, solved)
        seen.append(w.copy())
    return seen


@pytest.mark.parametrize("case", GOLDEN["cases"], ids=lambda case: case["optimizer"])
def test_rows_follow_oneflow(case, make_table, tmp_path):
    seen, rows = follow_golden_steps(make_table, tmp_path, case["optimizer"], case["kwargs"])
    if "Ftrl" in case["optimizer"] and case["kwargs"].get("lr_power", -0.5) < 0:  # OneFlow's exponent is reversed
        assert_close(seen, textbook_ftrl(**case["kwargs"]))
        return
    assert_close(seen, case["weights"])
    assert_close(rows.values[:, 2:], np.reshape(case["final_state"], (4, -1)))
    assert rows.usage.tolist() == [[8, 5], [8, 4], [8, 6], [7, 2]]


def test_ftrl_with_any_exponent_is_the_textbook_algorithm(make_table, tmp_path):
    options = {"lr": 0.1, "lr_power": -0.3, "lambda1": 0.5, "lambda2": 0.3, "beta": 1.0}
    assert_close(follow_golden_steps(make_table, tmp_path, "Ftrl", options)[0], textbook_ftrl(**options))


@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
@pytest.mark.parametrize("key_type", [flow.int32, flow.int64], ids=str)
def test_rows_follow_a_sparse_torch_embedding_far_past_capacity(name, key_type, make_table, rng):
    limits = np.iinfo(flow.convert_oneflow_dtype_to_numpy_dtype(key_type))
    keys = np.unique([0, -1, limits.min, limits.max, *rng.integers(limits.min, limits.max, 60_000)])
    edges = np.searchsorted(keys, [0, -1, limits.min, limits.max])
    table, touched = make_table(5, key_type=key_type), set()
    twin = torch.nn.Embedding.from_pretrained(torch.tensor(read(table, keys)), freeze=False, sparse=True)
    optimizer, twin_optimizer = (
        getattr(lib.optim, name)(module.parameters(), lr=0.1) for lib, module in ((flow, table), (torch, twin))
    )
    for _ in range(30):
        rows = np.concatenate([edges, edges, rng.integers(0, len(keys), 3000)])
        touched.update(rows.tolist())
        step(table, optimizer, keys[rows])
        twin_optimizer.zero_grad()
        ((twin(torch.tensor(rows)) + 1).square().sum() / 2).backward()
        with torch.sparse.check_sparse_tensor_invariants():
            twin_optimizer.step()
    assert table.num_rows() == len(touched) > 40_000
    assert_close(read(table, keys), twin.weight.detach())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
        ("SGD", {"momentum": 0.9, "dampening": 0.5}),
        ("Adam", {"amsgrad": True, "betas": (0.8, 0.6)}),
        ("AdamW", {"weight_decay": 0.1, "do_bias_correction": False}),
    ],
)
def test_rows_in_every_batch_follow_a_dense_parameter(name, options, make_table, rng):
    table = make_table(19)
    dense = flow.nn.Parameter(floats(read(table, EDGE_KEYS)))
    optimizer = getattr(flow.optim, name)([dense, *table.parameters()], lr=0.1, **options)
    for gradient in rng.standard_normal((6, *dense.shape), np.float32):
        dense.grad = floats(gradient)
        step(table, optimizer, EDGE_KEYS, gradient)
    assert_equal(read(table, EDGE_KEYS), dense.numpy())


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("dim", [1, 3, 16, 128, 150])
def test_row_wise_adagrad_follows_its_formula_at_any_width(dim, deterministic, make_table, rng):
    flow.use_deterministic_algorithms(deterministic)
    table = make_table(dim)
    optimizer = oe.RowWiseAdagrad(table.parameters(), lr=0.1, weight_decay=0.2, lr_decay=0.5, eps=0.01)
    weights, state = np.float64(read(table, range(9))), np.zeros((9, 1))
    for number in range(2):
        keys, gradient, sums = np.r_[0:9, rng.zipf(2, 300) % 9], rng.standard_normal((309, dim)), 0.2 * weights
        step(table, optimizer, keys, gradient)
        np.add.at(sums, keys, gradient)
        state += np.square(sums).mean(1, keepdims=True)
        weights -= 0.1 / (1 + 0.5 * number) * sums / (np.sqrt(state) + 0.01)
    rows = contents(table)
    assert_close(rows.values, np.hstack([weights, state]))
    assert rows.usage.tolist() == [[2, 2]] * 9


def test_several_lookups_make_one_update(make_table):
    split, joined = make_table(), make_table()
    split(ids([1, 2])).sum().backward()
    (split(ids([2, 3])).sum() + split(ids([3])).sum()).backward()
    joined(ids([1, 2, 2, 3, 3])).sum().backward()
    for table in (split, joined):
        flow.optim.Adam(table.parameters(), lr=0.1).step()
    assert_same_rows(contents(split), contents(joined))


def test_a_lookup_from_before_another_step_updates_the_current_row(make_table):
    table = make_table(1, default_initializer=ZEROS)
    optimizer, early = flow.optim.SGD(table.parameters(), lr=1), table(ids([1]))
    step(table, optimizer, [1, *range(2, 5000)], np.ones((4999, 1)))
    early.sum().backward()
    optimizer.step()
    assert read(table, [1]).item() == -2


def test_the_callers_buffers_may_change_before_the_step(make_table):
    table = make_table(1, default_initializer=ZEROS)
    keys, gradient = ids([1]), floats([[1]])
    rows = table(keys)
    keys.fill_(2)
    rows.backward(gradient)
    gradient.fill_(100)
    flow.optim.SGD(table.parameters(), lr=1).step()
    assert read(table, [1, 2]).tolist() == [[-1], [0]]


def test_clipping_takes_one_norm_over_rows_and_dense_weights(make_table):
    table, dense = make_table(1, default_initializer=ZEROS), flow.nn.Parameter(floats([0]))
    (table(ids([1, 1, 1])).sum() + 4 * dense).backward()
    assert flow.nn.utils.clip_grad_norm_([dense, *table.parameters()], 1.0).item() == 5
    flow.optim.SGD([dense, *table.parameters()], lr=1).step()
    assert_close([read(table, [1]).item(), dense.item()], [-0.6, -0.8])


def test_rows_widen_for_a_new_optimizer_and_refuse_anothers_state(make_table):
    table = make_table(1, default_initializer=ZEROS)
    step(table, flow.optim.SGD(table.parameters(), lr=1), [1, 2])
    step(table, flow.optim.Adagrad(table.parameters(), lr=1, initial_accumulator_value=9), [2], [[4]])
    before = contents(table)
    assert table.storage_dim == 2
    assert_close(before.values, [[-1, 9], [-1.8, 25]])
    with pytest.raises(ValueError, match="another optimizer's state"):
        step(table, flow.optim.Adam(table.parameters()), [1, 3])
    assert_same_rows(contents(table), before)


def test_the_wrapper_is_accepted_and_a_frozen_table_rests(make_table):
    table, frozen = make_table(), make_table().requires_grad_(False)
    optimizer = oe.Optimizer(flow.optim.SGD([table.shadow, frozen.shadow]), [table, frozen])
    (table(ids([1])) + frozen(ids([1]))).sum().backward()
    optimizer.step()
    assert (table.num_rows(), frozen.num_rows()) == (1, 0)
    with pytest.raises(ValueError, match="lacks the table"):
        oe.Optimizer(flow.optim.SGD(table.parameters()), [frozen])


@pytest.mark.deterministic
def test_the_thread_count_does_not_change_a_row(device, make_table, threads, rng):
    batches, results = rng.zipf(1.2, (3, 100_000 if device == "cpu" else 3000)), []
    for count in (1, 3):
        threads(count)
        table = make_table(16)
        optimizer = flow.optim.Adam(table.parameters())
        for keys in batches:
            step(table, optimizer, keys)
        results.append(contents(table))
    assert_same_rows(*results)


@pytest.mark.parametrize("store", MAIN_STORES)
def test_threads_may_share_a_table(store, device, make_table):
    size = 1000 if device == "cpu" else 20
    table = make_table(1, store=store, default_initializer=ZEROS)
    optimizer = flow.optim.SGD(table.parameters(), lr=1)

    def train(worker):
        for number in range(40):
            table(ids([-1, *range(size * (40 * worker + number), size * (40 * worker + number + 1))])).sum().backward()
            optimizer.step()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(train, range(3)))
    assert read(table, [-1]).item() == -120
    assert (read(table, np.arange(120 * size)) == -1).all()
