import copy
import gc
import weakref

import numpy as np
import pytest
import torch

import one_embedding as flow
import one_embedding.torch as tables
from tests.store.disk import no_room
from tests.support import AVAILABLE_MAIN_STORES, STORES, assert_close, assert_same_rows, contents

KEYS, DIM = 30, 4
pytestmark = pytest.mark.filterwarnings("error:A table's rows", "ignore:.*[Ss]parse")


@pytest.fixture
def make(tmp_path):
    def new(store="device_mem", **options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return tables.MultiTableEmbedding(
            "ids", DIM, torch.float32, torch.int64, None, STORES[store](folder), **options
        )

    return new


def twins(table, sparse=True):
    """Return a model on the table, and the same one on PyTorch's."""
    torch.manual_seed(0)
    head = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * DIM, 1))
    reference = torch.nn.Embedding.from_pretrained(table(torch.arange(KEYS)).detach().clone(), False, sparse=sparse)
    return torch.nn.Sequential(table, head), torch.nn.Sequential(reference, copy.deepcopy(head))


def batches(count=8):
    random = torch.Generator().manual_seed(1)
    return [
        (torch.randint(KEYS, (2, 5, 3), generator=random), torch.randn(5, 1, generator=random)) for _ in range(count)
    ]


def loss_of(model, batch):
    return (model(batch[0][0]) + model(batch[0][1]) - batch[1]).float().square().mean()


def assert_alike(ours, theirs):
    assert_close(ours[0](torch.arange(KEYS)).detach(), theirs[0].weight.detach())
    assert_close(ours[1][1].weight.detach(), theirs[1][1].weight.detach())


@pytest.mark.parametrize("store", AVAILABLE_MAIN_STORES)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.SGD, {}),
        (torch.optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.2}),
        (torch.optim.SparseAdam, {"eps": 0.01}),
    ],
)
def test_a_model_follows_the_same_on_a_sparse_embedding(kind, options, store, make):
    models = twins(make(store))
    for model in models:
        optimizer = kind((model[0] if kind is torch.optim.SparseAdam else model).parameters(), lr=0.1, **options)
        optimizer = tables.Optimizer(optimizer, [model[0]]) if model is models[0] else optimizer
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.7)
        for batch in batches():
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            optimizer.step(), schedule.step()
    assert_alike(*models)


def test_scaling_clipping_accumulation_and_autocast_reach_the_rows(make):
    models = twins(make(), sparse=False)
    for model in models:
        optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.5), torch.amp.GradScaler("cpu")
        optimizer = tables.Optimizer(optimizer, [model[0]]) if model is models[0] else optimizer
        for number, batch in enumerate(batches()):
            model.zero_grad(set_to_none=number % 2 == 0)
            for half in (batch, (batch[0].flip(1), batch[1])):
                with torch.autocast("cpu"):
                    loss = loss_of(model, half) * (np.inf if number == 3 else 1)
                scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
            scaler.step(optimizer), scaler.update()
        assert scaler.get_scale() == 2**15
    assert_alike(*models)
    assert models[0][0].stats()["step"] == 7


@pytest.mark.parametrize("padding_idx", [None, 1, 3])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags_follow_embedding_bag(mode, padding_idx, make):
    table, ids, offsets = make(padding_idx=padding_idx), torch.tensor([3, 1, 3, 7, 1]), torch.tensor([0, 3, 3, 4, 5])
    rows = table(torch.arange(KEYS)).detach().clone().requires_grad_()
    own, other = (torch.arange(5.0, requires_grad=True) if mode == "sum" else None for _ in range(2))
    optimizer = tables.Optimizer(torch.optim.SGD(table.parameters(), lr=1), [table])
    found = table.pooled(ids, offsets, mode, own)
    expected = torch.nn.functional.embedding_bag(
        ids, rows, offsets, mode=mode, per_sample_weights=other, include_last_offset=True, padding_idx=padding_idx
    )
    found.square().sum().backward(), expected.square().sum().backward(), optimizer.step()
    assert_close(found.detach(), expected.detach())
    assert_close(table(torch.arange(KEYS)).detach(), (rows - rows.grad).detach())
    assert own is None or torch.allclose(own.grad, other.grad)


def test_bags_name_their_tables(tmp_path):
    options = [flow.make_table_options(flow.make_constant_initializer(value)) for value in (1, 10)]
    table = tables.Embedding("ids", 1, torch.float32, torch.int64, options, STORES["device_mem"](tmp_path))
    bags, named = (torch.tensor([1, 2]), torch.tensor([0, 2, 2])), torch.tensor([1, 0])
    assert table.pooled(*bags, bag_table_ids=named).tolist() == [[20], [0]]
    with pytest.warns(UserWarning, match="bag_table_ids"):
        assert table.pooled(*bags, table_ids=named).tolist() == [[11], [0]]
    with pytest.raises(ValueError, match="not both"):
        table.pooled(*bags, table_ids=named, bag_table_ids=named)


@pytest.mark.parametrize("saved", [True, False])
def test_a_state_dict_holds_the_rows(saved, make, tmp_path):
    options = {"row_dtype": torch.bfloat16, "admit_after": 2, "admission_mb": 1}
    models = [twins(make(store, **options))[0] for store in ("device_mem", "log")]
    optimizers = [tables.Optimizer(torch.optim.Adagrad(m.parameters()), [m[0]], row_wise=True) for m in models]

    def train(number, steps):
        for batch in steps:
            optimizers[number].zero_grad()
            optimizers[number].step(lambda batch=batch: loss_of(models[number], batch).backward())

    train(0, batches(1))
    state = copy.deepcopy([models[0].state_dict(), optimizers[0].state_dict()])
    train(0, batches()[1:])
    if saved:
        torch.save(state, tmp_path / "state.pt")
        state = torch.load(tmp_path / "state.pt")
    models[1].load_state_dict(state[0]), optimizers[1].load_state_dict(state[1])
    train(1, batches()[1:])
    assert_same_rows(*(contents(model[0]._inner) for model in models))


@pytest.mark.parametrize("dropped", [False, True])
def test_a_step_that_meets_a_full_disk_can_be_repeated_or_dropped(dropped, make):
    results = []
    for is_full in (False, True):
        both, dense = [make(max_rows=300), make("log", max_rows=300)], torch.nn.Parameter(torch.ones(DIM))
        parameters = [dense, *(table.shadow for table in both)]
        optimizer = tables.Optimizer(torch.optim.Adam(parameters, lr=0.1), both)
        for number in range(4):
            optimizer.zero_grad()
            sum((table(torch.arange(200) + 150 * number) * dense).square().sum() for table in both).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 0.1)
            if number == 2 and is_full:
                with no_room(), pytest.raises(OSError, match="File too large"):
                    optimizer.step()
            if number != 2 or not dropped:
                optimizer.step()
        results.append([dense.tolist(), *(contents(table._inner) for table in both)])
    assert results[0][0] == results[1][0]
    for found, expected in zip(results[1][1:], results[0][1:], strict=True):
        assert_same_rows(found, expected)


def test_evaluation_stores_nothing_and_a_dropped_table_is_freed(make):
    table = make().half()
    with torch.no_grad():
        assert (table(torch.arange(3)).dtype, table.num_rows()) == (torch.float32, 0)
    engine = weakref.ref(table._inner._table)
    del table
    gc.collect()
    assert engine() is None


def test_misuse_is_named(make):
    table = make()
    with pytest.raises(TypeError, match="RMSprop cannot update"):
        tables.Optimizer(torch.optim.RMSprop(table.parameters()), [table])
    with pytest.raises(ValueError, match="lacks the table 'ids'"):
        tables.Optimizer(torch.optim.SGD(make().parameters()), [table])
    with pytest.raises(TypeError, match="int64"):
        table(torch.zeros(1))
    with pytest.warns(UserWarning, match="Wrap your optimizer"):
        table(torch.arange(2)).sum().backward()
