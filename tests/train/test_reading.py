import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from one_embedding.store.progress import Progress
from one_embedding.train.data.batches import Examples, read_examples, rebatched, shuffled
from one_embedding.train.data.schema import Roles, infer_schema
from one_embedding.train.data.sources import open_source
from one_embedding.train.demo import synthesize
from tests.support import assert_close, assert_equal, oe

CLEAN = b'label\tprice\tuser\n1\t0.5\t7e091613\n0\t\t"a\n0\t-3\t260\n1\t9\t\n'


def load(path, **roles):
    source = open_source(path, Roles(**roles).known_names)
    schema, _ = infer_schema(source, Roles(**roles))
    return schema, Examples.join(list(read_examples([source], schema, labelled=True)))


def assert_same_examples(found, expected):
    for name in ("dense", "ids", "labels"):
        assert_equal(getattr(found, name), getattr(expected, name))


def written(path, data):
    path.write_bytes(data)
    return path


def test_values_become_scaled_numbers_and_keys(tmp_path):
    schema, examples = load(written(tmp_path / "log.tsv", CLEAN))
    assert (schema.label, schema.dense, schema.sparse) == ("label", ["price"], ["user"])
    assert_equal(examples.ids[:, 0], oe.hash_keys("user", ["7e091613", '"a', "260", ""]))
    logs = np.array([np.log(1.5), -np.log(4), np.log(10)])
    assert_close(examples.dense[:, 0], np.insert((logs - logs.mean()) / logs.std(), 1, 0))
    assert examples.labels.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + CLEAN,
        b"\n" + CLEAN.replace(b"\n", b"\n\n"),
        CLEAN[:-1],
        CLEAN.replace(b"260", b"260.0").replace(b"\n1", b"\n1.0"),
        CLEAN.replace(b"\t", b" \t "),
        CLEAN.replace(b"label", b"Click"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(data, tmp_path):
    assert_same_examples(load(written(tmp_path / "a.tsv", data))[1], load(written(tmp_path / "b.tsv", CLEAN))[1])


def test_all_formats_of_a_log_agree(tmp_path):
    results = []
    for name in ("log.tsv", "log.tsv.gz", "log.parquet"):
        synthesize(tmp_path / name, 20_000, 0, Progress())
        results.append(load(tmp_path / name))
    for schema, examples in results:
        assert (schema, examples.dense.shape, examples.ids.shape) == (results[0][0], (20_000, 13), (20_000, 26))
        assert_same_examples(examples, results[0][1])


def test_roles_can_be_overridden(tmp_path):
    path = written(tmp_path / "log.tsv", b"y\ta\tb\tc\n1\t0.5\t2\t3\n")
    schema, _ = load(path, label="y", sparse=["A"], dense=["b"], ignore=["c"])
    assert (schema.label, schema.dense, schema.sparse) == ("y", ["b"], ["a"])
    with pytest.raises(ValueError, match=r"no column 'cc'\. The nearest is 'c'"):
        load(path, label="y", ignore=["cc"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1\t2", "expected 3 tab-separated fields, but found 2"),
        (b"1\t2\t3\t4", "expected 3 tab-separated fields, but found 4"),
        (b"2\t1\tx", "label is '2', but must be 0 or 1"),
        (b"\t1\tx", "label is empty"),
        (b"1\tcheap\tx", "price is 'cheap', but must be a number"),
        (b"1\tinf\tx", "price is 'inf', but must be finite"),
        (b"1\t1\t\xff", "this is not UTF-8"),
        (b"1\t1\t" + b"x" * (5 << 20), "a line is limited"),
    ],
    ids=range(8),
)
def test_a_malformed_row_names_its_file_and_line(line, message, tmp_path):
    path = written(tmp_path / "log.tsv", CLEAN + b"\n" + b"1\t2\tsomeone\n" * 300_000 + line + b"\n0\t1\tx\n")
    with pytest.raises(ValueError, match=f"log.tsv, line 300007: {message}"):
        load(path)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("log.tsv", b"", "has no rows"),
        ("log.tsv", b"label\tuser\n", "has no rows"),
        ("log.tsv", b"1\t2\t3\n", "Expected Criteo's 40"),
        ("log.tsv", b"label\ta\tA\n1\t2\t3\n", "two columns named"),
        ("log.tsv", CLEAN.decode().encode("utf-16"), "not UTF-8"),
        ("log.tsv.gz", gzip.compress(CLEAN)[:-12], "cut short"),
        ("log.parquet", b"PAR1 and no more", "not a whole Parquet file"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_log(name, data, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load(written(tmp_path / name, data))


def test_a_bad_parquet_value_names_its_row(tmp_path):
    pq.write_table(pa.table({"label": [0, 1, 0], "user": [1.0, 2.0, 1e19]}), tmp_path / "log.parquet", row_group_size=2)
    with pytest.raises(ValueError, match=r"log.parquet, row 3: .*2\*\*53"):
        load(tmp_path / "log.parquet")


def test_shuffled_batches_hold_each_row_once(rng):
    numbers = np.arange(150_000)
    everything = Examples(numbers[:, None], numbers[:, None], numbers, numbers)
    batches = list(rebatched(shuffled((everything[n : n + 7000] for n in range(0, 150_000, 7000)), rng), 4096))
    joined = Examples.join(batches)
    assert {len(batch) for batch in batches[:-1]} == {4096}
    assert_equal(joined.ids[:, 0], joined.labels)
    assert_equal(np.sort(joined.labels), numbers)
    assert (joined.labels != numbers).mean() > 0.99
