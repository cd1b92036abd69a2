import numpy as np
import pytest
from scipy import stats

import one_embedding as flow
from tests.support import EDGE_KEYS, assert_equal, assert_same_rows, contents, ids, oe, read, step

pytestmark = pytest.mark.usefixtures("device")


def constants(*values):
    return [oe.make_table_options(oe.make_constant_initializer(value)) for value in values]


@pytest.mark.parametrize(
    ("initializer", "distribution"),
    [
        (None, stats.norm(0, 0.05)),
        (oe.make_uniform_initializer(-1, 3), stats.uniform(-1, 4)),
        (oe.make_normal_initializer(2, 3), stats.norm(2, 3)),
        (oe.make_trunc_normal_initializer(1, 2, 0, 4), stats.truncnorm(-0.5, 1.5, 1, 2)),
        (oe.make_trunc_normal_initializer(0, 1, 8, 9), stats.truncnorm(8, 9)),
    ],
)
def test_initial_values_follow_their_distribution(initializer, distribution, make_table):
    rows = read(make_table(8, default_initializer=initializer), np.arange(5000))
    assert stats.kstest(rows.ravel(), distribution.cdf).pvalue > 0.001
    neighbours = np.corrcoef(np.hstack([rows[1:], rows[:-1]]).T)
    assert np.abs(neighbours - np.eye(16)).max() < 0.06


def test_initial_values_depend_on_seed_and_key_alone(make_table):
    keys = [3, -7, 0, 2**31 - 1]
    expected = read(make_table(), keys)
    assert_equal(read(make_table(key_type=flow.int32), keys[::-1]), expected[::-1])
    assert (read(make_table(seed=1), keys) != expected).all()


def test_initial_values_never_change_between_releases(make_table):
    def mix(bits):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits % 2**64 ^ bits % 2**64 >> shift) * factor % 2**64
        return bits ^ bits >> 31

    def draw(key, column):
        stream = mix(key % 2**64 ^ mix(7 + 0x9E3779B97F4A7C15))
        return ((mix(stream + (column + 1) * 0x9E3779B97F4A7C15) >> 12) + 0.5) / 2**52

    draws = np.array([[draw(key, column) for column in range(4)] for key in EDGE_KEYS])
    uniform, normal = (
        read(make_table(seed=7, default_initializer=make(0, 1)), EDGE_KEYS)
        for make in (oe.make_uniform_initializer, oe.make_normal_initializer)
    )
    assert_equal(uniform, np.float32(draws))
    np.testing.assert_allclose(normal, stats.norm.ppf(draws), rtol=2e-7)


def test_only_a_step_stores_a_row(make_table):
    table = make_table()
    optimizer, first = flow.optim.SGD(table.parameters(), lr=1), read(table, [1, 2])
    table.eval()(ids([1, 2])).sum().backward()
    optimizer.zero_grad()
    optimizer.step()
    assert (table.num_rows(), table.stats()["step"]) == (0, 0)
    step(table, optimizer, [1], [[0] * 4])
    assert (table.num_rows(), table.stats()["step"]) == (1, 1)
    assert_equal(read(table, [1, 2]), first)


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (2, 3, 2)])
def test_ids_of_any_shape(shape, make_table):
    table = make_table(5)
    rows = table(ids(np.zeros(shape)))
    rows.sum().backward()
    flow.optim.Adam(table.parameters()).step()
    assert (rows.shape, rows.dtype, table.num_rows()) == ((*shape, 5), flow.float32, int(0 not in shape))


def test_a_table_id_picks_the_initializer(make_table):
    table = make_table(1, tables=constants(10, 20, 30))
    assert read(table, [[1, 2, 3], [4, 5, 6]])[..., 0].tolist() == [[10, 20, 30]] * 2
    assert read(table, [[1, 2], [3, 4]], [2, 0])[..., 0].tolist() == [[30, 10]] * 2
    assert read(table, [[1, 2], [3, 4]], [[1, 1], [0, 2]])[..., 0].tolist() == [[20, 20], [10, 30]]


def test_a_new_key_takes_its_lowest_table_in_the_step(make_table):
    table = make_table(1, tables=constants(10, 20, 30))
    assert read(table, [7, 7], [2, 1]).tolist() == [[20], [20]]
    (table(ids([7]), ids([2])) + table(ids([7]), ids([1]))).sum().backward()
    flow.optim.SGD(table.parameters(), lr=1).step()
    assert read(table, [7], [0]).tolist() == [[18]]


@pytest.mark.parametrize(("key_space", "rows", "expected"), [("shared", 1, [-4, -4]), ("per_table", 2, [-1, -3])])
def test_key_spaces(key_space, rows, expected, make_table):
    table = make_table(1, tables=constants(0, 0), key_space=key_space)
    step(table, flow.optim.SGD(table.parameters(), lr=1), [5, 5], [[1], [3]])
    assert (table.num_rows(), read(table, [5, 5]).ravel().tolist()) == (rows, expected)


@pytest.mark.parametrize("key_space", ["shared", "per_table"])
def test_padding_reads_zeros_and_gets_no_row(key_space, make_table):
    table = make_table(1, tables=constants(1, 1), padding_idx=-1, key_space=key_space)
    step(table, flow.optim.SGD(table.parameters(), lr=1), [-1, -1, 3, -1])
    assert (table.num_rows(), read(table, [3, -1]).tolist()) == (1, [[-1], [0]])


def test_columns_have_their_own_initializers(device, tmp_path):
    columns = [oe.make_column_options(oe.make_constant_initializer(value)) for value in (1, 2)]
    tables, store = [oe.make_table(columns), *constants(3)], oe.make_device_mem_store_options(tmp_path, 1)
    with oe.MultiTableMultiColumnEmbedding("ids", [1, 2], flow.float32, flow.int64, tables, store) as table:
        assert (table.embedding_dim, table.num_tables) == (3, 2)
        assert read(table.to(device), [8, 9]).tolist() == [[1, 2, 2], [3, 3, 3]]
    with pytest.raises(ValueError, match="MultiTableMultiColumnEmbedding"):
        oe.MultiTableEmbedding("ids", [1, 2], flow.float32, flow.int64, tables, store)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ([flow.ones(2)], TypeError, "int64 tensor, but got oneflow.float32"),
        ([flow.ones(2).int()], AssertionError, "but got oneflow.int32"),
        ([[1, 2]], TypeError, "but got list"),
        ([ids([1, 2]), ids([0, 2])], ValueError, "table_ids holds 2"),
        ([ids([1, 2]), ids([-1, 0])], ValueError, "table_ids holds -1"),
        ([ids([1, 2]), ids([0, 1, 0])], ValueError, "shape"),
        ([ids([1, 2]), flow.ones(2)], TypeError, "integer tensor"),
        ([ids([1, 2**56])], ValueError, "does not fit key_space"),
        ([ids([-1, 2])], ValueError, "does not fit key_space"),
    ],
)
def test_a_bad_lookup_leaves_the_table_as_it_was(arguments, error, message, device, make_table):
    table = make_table(tables=constants(1, 2), key_space="per_table")
    optimizer = flow.optim.Adagrad(table.parameters())
    step(table, optimizer, [1, 2])
    before = contents(table)
    with pytest.raises(error, match=message):
        rows = table(*(value.to(device) if flow.is_tensor(value) else value for value in arguments))
        rows.sum().backward()
        optimizer.step()
        rows.numpy()  # a GPU reports a bad id at the next wait
    optimizer.step()
    assert_same_rows(contents(table), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 0}, "embedding_dim"),
        ({"dim": 2.5}, "embedding_dim"),
        ({"dim": 10**9}, "embedding_dim"),
        ({"key_type": flow.float32}, "key_type"),
        ({"tables": []}, "1 to 256"),
        ({"tables": constants(0) * 257}, "1 to 256"),
        ({"tables": [oe.make_uniform_initializer()]}, "make_table_options"),
        ({"tables": [oe.make_table([])]}, "0 columns"),
        ({"default_initializer": {"type": "gamma"}}, "not an initializer"),
        ({"default_initializer": {"type": "uniform", "low": 1, "high": 0}}, "low <= high"),
        ({"default_initializer": {"type": "constant", "value": float("nan")}}, "finite"),
        ({"key_space": "global"}, "key_space"),
        ({"key_type": flow.int32, "padding_idx": 2**31}, "padding_idx"),
    ],
)
def test_bad_options_are_named_and_make_no_folder(options, message, make_table, tmp_path):
    with pytest.raises(ValueError, match=message):
        make_table(**options)
    assert not any(tmp_path.iterdir())


def test_store_options_have_oneflows_shape():
    assert oe.make_device_mem_store_options("path", 10, size_factor=3) == {
        "kv_store": {
            "caches": [{"policy": "full", "capacity": 10, "value_memory_kind": "device"}],
            "persistent_table": {"path": "path", "physical_block_size": 4096, "capacity_hint": 10},
        },
        "size_factor": 3,
        "storage_dim": -1,
    }
    for arguments in [("", 1), ("path", 0), ("path", 1, 0), ("path", 1, 1, -1, 1000)]:
        with pytest.raises(AssertionError):
            oe.make_device_mem_store_options(*arguments)


def test_a_closed_table_says_so(make_table):
    table = make_table()
    table.close()
    table.close()
    with pytest.raises(RuntimeError, match="is closed"):
        read(table, [1])
