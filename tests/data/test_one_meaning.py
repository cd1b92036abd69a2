"""A value means the same in whatever type, spelling or file it comes."""

import datetime as dt
import json
import random
import uuid
import zoneinfo
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from one_embedding import train
from tests.support import assert_equal

ROWS = 120
UTC, TOKYO = dt.UTC, zoneinfo.ZoneInfo("Asia/Tokyo")
NOON = dt.datetime(2024, 3, 4, 12, tzinfo=UTC)
TEXTS = [
    "a",
    "B c",
    '27" monitor',
    '"quoted"',
    "x,y",
    "tab\tbed",
    "two\nlines",
    "é",
    "日本",
    "007",
    "NA",
    "it's",
    "a\\b",
]


def instant(draw):
    return NOON + dt.timedelta(milliseconds=draw.randrange(10**10))


def entries(draw, pool):
    return draw.sample(pool, draw.randrange(4))


# Each kind's Arrow type, and a maker of its values.
KINDS = {
    "truth": (pa.bool_(), lambda draw: draw.random() < 0.5),
    "small": (pa.int32(), lambda draw: draw.randrange(-99, 99)),
    "long": (pa.int64(), lambda draw: draw.randrange(-(2**63), 2**63)),
    "unsigned": (pa.uint64(), lambda draw: draw.randrange(2**63, 2**64)),
    "text": (pa.string(), lambda draw: draw.choice(TEXTS)),
    "naive": (pa.timestamp("us"), lambda draw: instant(draw).replace(tzinfo=None)),
    "zoned": (pa.timestamp("ms", "Asia/Tokyo"), lambda draw: instant(draw).astimezone(TOKYO)),
    "when": (pa.timestamp("ns", "Asia/Tokyo"), lambda draw: instant(draw).astimezone(TOKYO)),
    "date": (pa.date32(), lambda draw: instant(draw).date()),
    "decimal": (pa.decimal128(9, 3), lambda draw: Decimal(draw.randrange(50)) / 4),
    "uuid": (pa.uuid(), lambda draw: uuid.UUID(int=draw.getrandbits(128))),
    "amount": (pa.float64(), lambda draw: draw.randrange(1, 10**6, 2) / 64),
    "numbers": (pa.list_(pa.int64()), lambda draw: entries(draw, range(8))),
    "tags": (pa.list_(pa.string()), lambda draw: entries(draw, ["a", "b c", "d,e", "it's", "é"])),
    "vector": (pa.list_(pa.float64()), lambda draw: [draw.randrange(-99, 99, 2) / 8 for _ in range(3)]),
}


def random_table(seed):
    draw = random.Random(seed)
    names = list(KINDS)[seed % 3 :: 3] + draw.sample(list(KINDS), 2)
    columns = {"label": [draw.randrange(2) for _ in range(ROWS)], "part": [n * 12 // ROWS for n in range(ROWS)]}
    for name in names:
        kind, make = KINDS[name]
        pool = [make(draw) for _ in range(9)] + [None] * draw.randrange(2)
        values = [draw.choice(pool) for _ in range(ROWS)]
        columns[name] = pa.array([v and v.bytes for v in values] if name == "uuid" else values, kind)
    return pa.table(columns)


def python_frame(table):
    """Lists and UUIDs are Python's, as in a frame that a program has built."""
    frame = table.to_pandas()
    for name in {"uuid", "numbers", "tags", "vector"}.intersection(table.column_names):
        frame[name] = table[name].to_pylist()
    return frame


def with_uuid_text(table):
    if "uuid" not in table.column_names:
        return table
    texts = pa.array([value and str(value) for value in table["uuid"].to_pylist()])
    return table.set_column(table.column_names.index("uuid"), "uuid", texts)


def with_joined_lists(table):
    def joined(values):
        return [(value and "|".join(map(str, value))) or None for value in values]

    columns = with_uuid_text(table).to_pydict()
    lists = {name: joined(columns[name]) for name in ("numbers", "tags", "vector") if name in columns}
    return pa.table({name: lists.get(name, with_uuid_text(table)[name]) for name in columns})


def by_duckdb(options):
    def write(table, path):
        with duckdb.connect() as connection:
            connection.register("log", table)
            connection.execute(f"SET TimeZone = 'America/New_York'; COPY log TO '{path}' ({options})")

    return write


def by_polars(method, prepare=with_uuid_text, **options):
    return lambda table, path: getattr(pl.from_arrow(prepare(table)), method)(path, **options)


def by_json_module(table, path):
    rows = ({name: value for name, value in row.items() if value is not None} for row in table.to_pylist())
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))


WRITERS = {
    "pandas.csv": lambda table, path: python_frame(table).to_csv(path),
    "pandas.tsv": lambda table, path: python_frame(table).to_csv(path, sep="\t", index=False),
    "numpy-lists.csv": lambda table, path: with_uuid_text(table).to_pandas().to_csv(path, index=False),
    "pandas.jsonl": lambda table, path: (
        with_uuid_text(table).to_pandas().to_json(path, orient="records", lines=True, date_format="iso")
    ),
    "pandas.parquet": lambda table, path: with_uuid_text(table).to_pandas().to_parquet(path),
    "polars.csv": by_polars("write_csv", with_joined_lists),
    "polars.tsv": by_polars("write_csv", with_joined_lists, separator="\t"),
    "polars.ndjson": by_polars("write_ndjson"),
    "polars.parquet": by_polars("write_parquet"),
    "polars-parts": by_polars("write_parquet", partition_by="part"),
    "duckdb.csv": by_duckdb("FORMAT csv"),
    "duckdb.tsv": by_duckdb("FORMAT csv, DELIMITER '\t'"),
    "duckdb.json": by_duckdb("FORMAT json"),
    "duckdb.parquet": by_duckdb("FORMAT parquet"),
    "duckdb-parts": by_duckdb("FORMAT csv, PARTITION_BY (part)"),
    "arrow.csv": lambda table, path: pyarrow.csv.write_csv(with_joined_lists(table), path),
    "arrow.parquet": lambda table, path: pq.write_table(table, path, row_group_size=50),
    "arrow-parts": lambda table, path: pq.write_to_dataset(table, path, ["part"], use_threads=False),
    "python.jsonl": by_json_module,
}
FRAMES = {
    "pandas": lambda table: table.to_pandas(),
    "python objects": python_frame,
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda table: pl.from_arrow(with_uuid_text(table)),
    "dict": lambda table: table.to_pydict(),
    "pandas' dict": lambda table: python_frame(table).to_dict("list"),
    "records": lambda table: table.to_pylist(),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(6))
def test_every_writer_and_frame_gives_one_set_of_scores(seed, tmp_path, assert_as_predicted):
    table, run, out = random_table(seed), tmp_path / "run", tmp_path / "scores.parquet"
    names = table.column_names
    roles = {"sparse": ["part", *{"decimal"}.intersection(names)], "time": "when" if "when" in names else None}
    train.fit(table, run, model="lr", lr=0.1, epochs=2, batch_size=16, valid=0, admit_after=1, **roles)
    model = flow.load_model(run)
    expected = model.predict(table)
    assert len(set(expected)) > ROWS / 2
    # pandas holds integers that have a gap as floats, and so rounds these.
    rounded = [name for name in ("long", "unsigned") if name in names and table[name].null_count]

    def scores_of_file(name):
        WRITERS[name](table, tmp_path / name)
        train.predict(run, tmp_path / name, out)
        return pq.read_table(out)["prediction"].to_numpy()

    for name in [*WRITERS, *FRAMES]:
        score = scores_of_file if name in WRITERS else lambda name: model.predict(FRAMES[name](table))
        if rounded and name.startswith(("pandas", "numpy", "python objects")) and name != "pandas on arrow":
            with pytest.raises(ValueError, match=f"'({'|'.join(rounded)})' holds the float"):
                score(name)
        elif name in WRITERS:
            assert_as_predicted(score(name), expected, err_msg=name)
        else:
            assert score(name).tolist() == expected.tolist(), name


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["duckdb.csv", "polars.ndjson", "arrow.parquet"])
def test_every_format_trains_the_same_model(seed, name, tmp_path):
    table = random_table(seed)
    WRITERS[name](table, tmp_path / name)
    for data, run in ((table, "frame"), (tmp_path / name, "file")):
        train.fit(data, tmp_path / run, model="lr", epochs=1, batch_size=16)
    assert_equal(*(flow.load_model(tmp_path / run).predict(table) for run in ("frame", "file")))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    run = tmp_path_factory.mktemp("keys") / "run"
    train.fit({"label": [0, 1] * 4, "x": list("abcdabcd"), "seen": ["a|b"] * 8}, run, model="lr", history="seen:x")
    return flow.load_model(run)


@pytest.mark.parametrize(
    ("text", "spellings"),
    [
        ("1", [True, np.True_, "True", "TRUE", "true", 1, 1.0, "1.0", " 1 ", "1.000", Decimal("1.00"), "1.0e0"]),
        ("0", [False, "False", 0, -0.0, "-0.0", "0.0"]),
        ("2.5", [2.5, np.float32(2.5), "2.50", Decimal("2.500"), "2.5e+00"]),
        ("0.00001", [1e-5, "1e-05", Decimal("0.00001")]),
        ("18446744073709551615", [2**64 - 1, np.uint64(2**64 - 1), Decimal(2**64 - 1)]),
        ("", [None, np.nan, pd.NA, pd.NaT, "nan", "NaN", r"\N", " "]),
        ("é", ["e\u0301", " é\u00a0"]),
        ("1709510400000", [dt.date(2024, 3, 4), "2024-03-04", dt.datetime(2024, 3, 4), np.datetime64("2024-03-04")]),
        ("1709553600000", [NOON, NOON.astimezone(TOKYO), "2024-03-04T12:00:00Z", "2024-03-04 07:00:00.000-05"]),
        ("1709553600000.000001", [pd.Timestamp(NOON) + pd.Timedelta(1), "2024-03-04 12:00:00.000000001"]),
        ("00000000-0000-0000-0000-0000000000ab", [uuid.UUID(int=171), "00000000-0000-0000-0000-0000000000AB"]),
        *((text, []) for text in ("007", "7e091613", "1e5", "NA", "NULL", "Abc", "1.2.30", "2024-13-01", "+1")),
    ],
)
def test_the_spellings_of_a_value_have_the_key_of_one_text(text, spellings, model):
    (key,) = flow.hash_keys("x", [text])
    for value in [text, *spellings]:
        assert model.keys("x", [value]).tolist() == [key], value
    assert model.keys("seen", [text, *spellings]).tolist() == [key] * (1 + len(spellings))


@pytest.mark.parametrize(
    "value", [2.0**53, np.float32(2**24), "4.611686018427388e+18", "9007199254740992.0", "1.23457E+11"]
)
def test_an_id_that_a_float_has_rounded_is_refused(value, model):
    with pytest.raises(ValueError, match=r"'x' holds .*(lost digits|rounded)"):
        model.keys("x", [value])


@pytest.mark.parametrize("values", [[dt.timedelta(1)], pa.array([dt.time(1)]), [[1]], [object()]])
def test_any_other_type_is_refused_by_name(values, model):
    with pytest.raises(ValueError, match="'x'"):
        model.keys("x", values)
