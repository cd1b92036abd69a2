import dataclasses
import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from one_embedding._io.progress import Progress
from one_embedding.data.batches import shuffled_batches
from one_embedding.data.dataset import Dataset
from one_embedding.data.examples import Examples
from one_embedding.data.inference import infer_schema
from one_embedding.data.reading import Reading
from one_embedding.data.roles import Roles
from one_embedding.data.sources import find_inputs, open_sources
from one_embedding.train.demo import synthesize
from one_embedding.train.options import Settings
from one_embedding.train.tasks.ranking import RankingTask
from tests.support import assert_close, assert_equal, oe

CLEAN = b"label,price,user\n1,0.5,7e091613\n0,,a\n0,-3,260\n1,9,\n"
CLICKS = RankingTask.target_reader(Settings())


def open_log(path, **roles):
    sources = open_sources(find_inputs([path]), Roles(**roles).form)
    schema, _, warnings = infer_schema(sources, Roles(**roles), Reading(), CLICKS)
    return schema, Dataset(sources, schema, CLICKS, training=True), warnings


def load(path, **roles):
    schema, log, _ = open_log(path, **roles)
    examples = Examples.join(list(log.read()))
    assert len(examples) == log.rows
    return schema, examples


def assert_same_examples(found, expected):
    for name in ("dense", "ids", "labels"):
        assert_equal(getattr(found, name), getattr(expected, name))
    for part, wanted in zip(found.bags, expected.bags, strict=True):
        assert_equal(part, wanted)


@pytest.fixture
def file(tmp_path):
    def write(data, name="log.csv"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def test_values_become_scaled_numbers_and_keys(file):
    schema, examples = load(file(CLEAN))
    assert (list(schema.labels), schema.dense, schema.sparse) == (["label"], ["price"], ["user"])
    assert_equal(examples.ids[:, 0], oe.hash_keys("user", ["7e091613", "a", "260", ""]))
    logs = np.array([np.log(1.5), -np.log(4), np.log(10)])
    assert_close(examples.dense[:, 0], np.insert((logs - logs.mean()) / logs.std(), 1, 0))
    assert examples.labels.tolist() == [[1], [0], [0], [1]]
    assert load(file(CLEAN), dense_transform="none")[1].dense.ravel().tolist() == [0.5, 0, -3, 9]


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.replace(b",", separator) for separator in (b"\t", b";", b"|", b", ", b" \t ")),
        *(CLEAN.replace(b"\n", ending) for ending in (b"\r\n", b"\r", b"\n\n", b"\n  \r\n", b",\n")),
        b"\xef\xbb\xbf" + CLEAN,
        b"Clicks by day\nexported on,Monday\n\n" + CLEAN,
        CLEAN[:-1],
        CLEAN.replace(b"260", b"260.0").replace(b"\n1", b"\n1.0"),
        CLEAN.replace(b"label", b"Click").replace(b"0,,", b"0,NA,"),
        CLEAN.replace(b"\n0", b"\n-1"),
        CLEAN.replace(b"\n0", b"\nFalse").replace(b"\n1", b"\nTRUE"),
        b'"' + CLEAN[:-1].replace(b",", b'","').replace(b"\n", b'"\n"') + b'"',
        b'"' + CLEAN[:-1].replace(b",", b'"\t"').replace(b"\n", b'"\n"') + b'"',
        b"\n".join(b",".join(line.split(b",")[::-1]) for line in CLEAN.splitlines()),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(data, file):
    assert_same_examples(load(file(data))[1], load(file(CLEAN))[1])


PAIRS = b"label,user,item\n1,u1,it1\n0,u2,it2\n"


def read_for_a_run(file, data, trained_on=PAIRS, **roles):
    """Return the ids that `predict` reads, column by column in order of name."""
    schema = open_log(file(trained_on, "train.csv"), **roles)[0]
    return Examples.join(list(Dataset.open(find_inputs([file(data)]), schema, read_targets=None).read())).ids


def ids_of(users, items):
    return np.stack([oe.hash_keys("item", items), oe.hash_keys("user", users)], 1)


@pytest.mark.parametrize("separator", [b",", b"\t"])
@pytest.mark.parametrize(
    "data",
    [
        b"item,user_id\nit1,u1\n",
        b" Item ,\nit1,u1\n",
        b"Clicks by day\nitem,user_id\nit1,u1\n",
        b"item,user_id,y\nit1,u1,1\n",
        b"label,item_id,user_id\n1,it1,u1\n",
        b"a,item,user_id,b\n1,it1,u1,2\n",
        b"item\nit1\n",
    ],
)
def test_a_header_with_renamed_columns_is_refused(data, separator, file):
    with pytest.raises(ValueError, match=r"log.csv has no column .*'(user|item)'"):
        read_for_a_run(file, data.replace(b",", separator))


def test_a_refusal_names_every_missing_column_that_is_needed(file):
    form = dataclasses.replace(Roles(names=["label", "a", "b", "c", "d"]).form, optional=["c"])
    with pytest.raises(ValueError, match=r"has no column 'a', 'd'\. .* line 2"):
        open_sources(find_inputs([file(b"Title\nB,x,y,z\n1,2,3,4\n")]), form)
    assert open_sources(find_inputs([file(b"D,b,a,x\n1,2,3,4\n")]), form)[0].names == ["D", "b", "a", "x"]


def test_a_header_must_have_the_columns_of_the_run_and_of_names(file):
    with pytest.raises(ValueError, match="has no column 'user', 'item'"):
        read_for_a_run(file, b"label,item_id,user_id\n1,it1,u1\n")
    with pytest.raises(ValueError, match="has no column 'item'"):
        load(file(b"label,user,item_id\n1,u1,it1\n"), names=["label", "user", "item"])


def test_a_header_need_not_have_the_columns_that_are_ignored(file):
    found = read_for_a_run(file, b"row,user\n7,u1\n", ignore=["item"])
    assert_equal(found[:, 0], oe.hash_keys("user", ["u1"]))


@pytest.mark.parametrize(
    ("data", "users", "items"),
    [
        (b"u1,it1\nu2,it2\n", ["u1", "u2"], ["it1", "it2"]),
        (b"u1,click\nu2,c1\n", ["u1", "u2"], ["click", "c1"]),
        (b"u1,it1\nu2,item\nu3,it3\n", ["u1", "u2", "u3"], ["it1", "item", "it3"]),
        (b"1,u1,item\n0,u2,it2\n", ["u1", "u2"], ["item", "it2"]),
    ],
)
def test_a_file_without_a_header_keeps_every_row(data, users, items, file):
    assert_equal(read_for_a_run(file, data), ids_of(users, items))


@pytest.mark.parametrize("title", [b"Report", b"Clicks by day,,", b"exported on,Monday", b"user,Ann", b",,", b"a b,c,"])
def test_a_title_is_skipped_in_training_and_in_scoring(title, file):
    expected = ids_of(["u1", "u2"], ["it1", "it2"])
    assert_equal(load(file(title + b"\n" + PAIRS))[1].ids, expected)
    assert_equal(read_for_a_run(file, title + b"\n" + PAIRS), expected)


def test_a_padded_title_above_unlabelled_rows_is_skipped(file):
    assert_equal(read_for_a_run(file, b"Clicks by day,\nitem,user\nit1,u1\n"), ids_of(["u1"], ["it1"]))


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (b"u1,it1\nu2,it2\nuser,item\nu4,it4\n", 1),
        (b"Title\n\nAnn Lee,it1\nuser,item\nu4,it4\n", 3),
        (b"u1,\nuser,item\nu4,it4\n", 1),
        (b"u1,it1\nuser,item\n", 1),
        (b"u1,it1\n" + PAIRS, 1),
        (b"-1,,it1\n" + PAIRS, 1),
    ],
)
def test_a_row_above_the_header_is_refused(data, line, file):
    with pytest.raises(ValueError, match=f"log.csv, line {line}: this could be a row"):
        read_for_a_run(file, data)


@pytest.mark.parametrize(("label", "values"), [("y", (b"1", b"0")), ("y=yes", (b"yes", b"no"))])
def test_training_drops_no_row_above_the_header(label, values, file):
    with pytest.raises(ValueError, match="line 1: this could be a row"):
        load(file(b"%s,u1\ny,user\n%s,u2\n" % values), label=[label])


def test_a_stray_quote_is_part_of_a_tab_separated_value(file):
    assert_equal(load(file(b'label\tuser\n1\t"a\n0\tb\n'))[1].ids[:, 0], oe.hash_keys("user", ['"a', "b"]))


def test_all_formats_of_a_log_agree_and_any_range_can_be_read(tmp_path):
    results = []
    for name in ("log.tsv", "log.tsv.gz", "log.parquet"):
        synthesize(tmp_path / name, 20_000, 0, Progress())
        results.append(load(tmp_path / name)[1])
        assert (results[-1].dense.shape, results[-1].ids.shape) == ((20_000, 13), (20_000, 26))
        assert_same_examples(results[-1], results[0])
    (tmp_path / "_SUCCESS").touch()
    for path in (tmp_path, tmp_path / "log.*"):
        part = Examples.join(list(open_log(path)[1].read(19_000, 41_000)))
        assert_same_examples(part, Examples.join(results)[19_000:41_000])


def test_roles_can_be_named(file):
    path = file(b"yes,0.5,2,3,a|b||a,2\nno,1,2,3,,0\n")
    roles = {"names": [*"yabchw"], "label": ["y=yes"], "sparse": ["A"], "dense": ["b"], "weight": "w"}
    schema, examples = load(path, **roles, history=["h:c"], share=["a=c"])
    assert (schema.dense, schema.sparse, schema.bags) == (["b"], ["a", "c"], ["h"])
    assert (examples.labels.tolist(), examples.weights.tolist()) == ([[1], [0]], [[2], [0]])
    assert_equal(examples.ids[0], oe.hash_keys("c", [0.5, 3]))
    assert_equal(examples.bags.keys, oe.hash_keys("c", ["a", "b", "a"]))
    assert examples.bags.lengths.tolist() == [[3], [0]]
    assert_close(examples.bags.scales, [1 / 3] * 3)
    with pytest.raises(ValueError, match=r"no column 'cc'\. The nearest is 'c'"):
        load(path, **roles, ignore=["cc"])
    with pytest.raises(ValueError, match="two roles"):
        load(path, **roles, ignore=["b"])


def test_parquet_lists_are_bags(file, tmp_path):
    pq.write_table(pa.table({"label": [True, False, True], "tags": [[1, 2], None, [3]]}), tmp_path / "log.parquet")
    assert_same_examples(
        load(tmp_path / "log.parquet")[1], load(file(b"label,tags\n1,1|2\n0,\n1,3\n"), multi=["tags"])[1]
    )


@pytest.mark.parametrize(
    ("data", "fields", "lengths", "features"),
    [
        (b"+1 3:0.5 9:2 # note\n-1 4:1 8:1\n", None, [[1, 1], [1, 1]], ["f0", "f1", "f0", "f1"]),
        (b"1 3:0.5 9:2\n0 4:1 8:1\n", 1, [[2], [2]], ["f0"] * 4),
        (b"1 3:0.5\n0  9:2\t4:1 8:1\n0\n", None, [[1], [3], [0]], ["f0"] * 4),
        (b"1 2:9:2 0:3:0.5\n0 2:4:1 2:8:1\n", None, [[1, 0, 1], [0, 0, 2]], ["f0", "f2", "f2", "f2"]),
    ],
)
def test_libsvm_and_libffm_fields_are_weighted_bags(data, fields, lengths, features, file):
    tamed = load(file(data, "log.txt"), fields=fields)[1].bags
    assert tamed.scales.tolist() == pytest.approx([0.5, 1 + np.log(2), 1, 1])
    bags = load(file(data, "log.txt"), fields=fields, dense_transform="none")[1].bags
    assert (bags.lengths.tolist(), bags.scales.tolist()) == (lengths, [0.5, 2, 1, 1])
    assert bags.keys.tolist() == [oe.hash_keys(name, [n])[0] for name, n in zip(features, (3, 9, 4, 8), strict=True)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1,2", "expected 3 comma-separated fields, but found 2"),
        (b"1,2,3,4", "expected 3 comma-separated fields, but found 4"),
        (b'1,2,"open', "a quote is not closed"),
        (b"2,1,x", "label is '2', but must be 0 or 1"),
        (b",1,x", "label is empty"),
        (b"1,cheap,x", "price is 'cheap', but must be a number"),
        (b"1,inf,x", "price is inf, but must be finite"),
        (b"1,1,\xff", "this is not UTF-8"),
        (b"1,1," + b"x" * (5 << 20), "a line is limited"),
    ],
    ids=range(9),
)
@pytest.mark.parametrize("after", [b"", b"\n0,1,x\n"], ids=["last", "not last"])
def test_a_malformed_row_names_its_file_and_line(line, message, after, file):
    with pytest.raises(ValueError, match=f"log.csv, line 300007: {message}"):
        load(file(CLEAN + b"\n" + b"1,2,someone\n" * 300_000 + line + after))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("log.csv", b"", "has no rows"),
        ("log.csv", b"label,user\n", "has no rows"),
        ("log.csv", b"1,2,3\n", "--names"),
        ("log.csv", b"label,a,A\n1,2,3\n", "two columns named"),
        ("log.csv", b"label;a;b\n1;0,5;x\n0;2;y\n", "comma may mean"),
        ("log.csv", b"label,a,b\n1,0.5,x\n1,1.5,x\n0,oops,y\n", "line 4: a is 'oops'"),
        ("log.csv", b"label" + b",a" * 5000 + b"\n", "the limit is 4,096"),
        ("log.csv", CLEAN.decode().encode("utf-16"), "not UTF-8"),
        ("log.csv.gz", gzip.compress(CLEAN)[:-12], "cut short"),
        ("log.parquet", b"PAR1 and no more", "not a whole Parquet file"),
        ("log.libsvm", b"1 1:1\n0 1:x\n", "line 2: expected index:value"),
        ("log.libsvm", b"1 1:1\n0 1:1e99\n", "line 2: a value must be finite"),
        ("log.libffm", b"1 999999:1:1\n", "the limit is 4,096"),
    ],
    ids=range(13),
)
def test_a_file_that_is_no_log(name, data, message, file):
    with pytest.raises(ValueError, match=message):
        load(file(data, name))


def test_a_bad_parquet_value_names_its_row(tmp_path):
    pq.write_table(pa.table({"label": [0, 1, 0], "user": [1.0, 2.0, 1e19]}), tmp_path / "log.parquet", row_group_size=2)
    with pytest.raises(ValueError, match=r"log.parquet, row 3: .*2\*\*53"):
        load(tmp_path / "log.parquet")


def test_suspect_columns_are_warned_about(file):
    lines = [f"{n % 3 % 2},{n % 3},{n % 3 % 2 + n / 1000},{n},a|{n % 7},{n % 5}" for n in range(300)]
    warnings = open_log(file("\n".join(["label,rating,dwell,id,tags,fine", *lines]).encode()))[2]
    assert [" ".join(warning.split()[:2]) for warning in warnings] == [
        "'dwell' gives",
        "'rating' gives",
        "'id' is",
        "'tags' seems",
    ]


def test_shuffled_batches_hold_each_row_once_with_its_bag(file, rng):
    lines = [f"{n % 2},{n}.5,{'|'.join([str(n)] * (n % 4))}" for n in range(1000)]
    window = load(file("\n".join(["label,n,bag", *lines]).encode()), multi=["bag"], dense_transform="none")[1]
    joined = Examples.join([batch for batch, _ in shuffled_batches(window, 64, 1.0, rng)])
    order = joined.dense[:, 0].astype(int)
    assert sorted(order) == list(range(1000)) != list(order)
    assert_equal(joined.bags.keys, oe.hash_keys("bag", np.repeat(order, order % 4)))
    sampled, dropped = (
        Examples.join(part).labels for part in zip(*shuffled_batches(window, 64, 0.2, rng), strict=True)
    )
    assert (sampled.sum(), 70 < (1 - sampled).sum() < 130) == (500, True)
    assert (dropped.sum(), len(sampled) + len(dropped)) == (0, 1000)


@pytest.mark.parametrize("price", ["$81.95", "81.95 €", "12.5%", "1 825,51", "1\u00a0825.51", "1,825.51"])
def test_decorated_numbers_do_not_become_ids(price, file):
    data = f"label\tprice\tuser\n1\t{price}\ta\n".encode()
    with pytest.raises(ValueError, match="--sparse"):
        load(file(data))
    assert load(file(data), sparse=["price"])[0].sparse == ["price", "user"]


def test_addresses_and_versions_are_ids(file):
    assert load(file(b"label,host,version\n1,10.0.0.1,v1.2\n"))[0].sparse == ["host", "version"]
