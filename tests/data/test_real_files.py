"""Files as other programs write them, through `train` and `predict`."""

import csv
import gzip
import io
import json
import lzma
import random
import re
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from one_embedding import train
from one_embedding.data.formats import lines
from one_embedding.train.run import Run

QUICK = {"model": "lr", "epochs": 1, "batch_size": 16, "lr": 0.05, "overwrite": True}
ITEMS = ["é", '27" monitor', "a,b", "two\nlines"]
ROWS = [(n % 3 % 2, f"u{n % 7}", ITEMS[n % 4], n % 5 + 0.5) for n in range(100)]
NAMES = ["label", "user", "item", "price"]
TABLE = pa.table(list(zip(*ROWS, strict=True)), NAMES)


def written(rows=(NAMES, *ROWS), **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    train.fit(TABLE, folder := tmp_path_factory.mktemp("clean") / "run", **QUICK)
    return folder


@pytest.fixture
def predict(tmp_path):
    def predict(run, data, **options):
        train.predict(run, data, tmp_path / "out.parquet", **options)
        return pq.read_table(tmp_path / "out.parquet")

    return predict


@pytest.fixture
def fit(tmp_path):
    def fit(data, **options):
        results = train.fit(data, tmp_path / "run", **{**QUICK, **options})
        return Run.read(tmp_path / "run").schema, " ".join(results.get("warnings", ()))

    return fit


JSON_LINES = "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist())
WITH_COMMAS = [NAMES, *((*row[:3], str(row[3]).replace(".", ",")) for row in ROWS)]
SAVED = {
    "quoted.csv": (written(), {}),
    "all-quoted.tsv": (written(delimiter="\t", quoting=csv.QUOTE_ALL), {}),
    "backslashes.csv": (written(doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL), {}),
    "bare-rows.csv": (written() + ',,,\r\n"","","",""\r\n', {}),
    "typed.inter": (written([["label:float", "user:token", "item:token", "price:float"], *ROWS], delimiter="\t"), {}),
    "log.jsonl.gz": (gzip.compress(JSON_LINES.encode()), {}),
    "records.txt": ("\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"), {}),
    "mixed.jsonl": (JSON_LINES.replace(": 0.5", ': "0.5"').replace('"label": 1', '"label": true'), {}),
    "utf16.txt": (written(delimiter="\t").encode("utf-16"), {"encoding": "utf-16"}),
    "windows.csv": (written().encode("cp1252"), {"encoding": "cp1252"}),
    "commas.csv": (written(WITH_COMMAS, delimiter=";"), {"decimal_comma": True}),
    "hive.txt": (written(delimiter="\x01"), {"separator": r"\x01"}),
    "spaces.txt": (written(delimiter=" "), {"separator": " "}),
    "ratings.dat": (written(delimiter=":").replace(":", "::"), {"separator": "::"}),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_file_gives_the_clean_result_or_names_its_option(name, run, file, fit, predict, tmp_path):
    path, options, expected = file(name, SAVED[name][0]), SAVED[name][1], predict(run, TABLE)
    for option in options:
        for attempt in (lambda: fit(path), lambda: predict(run, path)):
            with pytest.raises(ValueError, match=f"--{option.replace('_', '-')}"):
                attempt()
    assert predict(run, path, **options) == expected
    fit(path, **options)
    assert predict(tmp_path / "run", path) == expected  # the run has kept the option


def test_a_flag_overrides_what_the_run_has_kept(command, file, fit, tmp_path):
    fit(file("commas.csv", SAVED["commas.csv"][0]), decimal_comma=True)
    arguments = "eval", tmp_path / "run", file("points.csv", written())
    assert "--no-decimal-comma" in command.error(*arguments)
    assert command(*arguments, "--no-decimal-comma")["rows"] == 100


def test_records_are_whole_wherever_a_block_ends(run, file, predict, monkeypatch):
    for size in (100, 101, 137):
        monkeypatch.setattr(lines, "BLOCK_BYTES", size)
        for name in ("quoted.csv", "all-quoted.tsv", "ratings.dat", "utf16.txt"):
            found = predict(run, file(name, SAVED[name][0]), keep="item", **SAVED[name][1])
            assert found["item"] == TABLE["item"]


def test_random_text_comes_back_as_python_wrote_it(run, file, predict):
    draw = random.Random(0)
    notes = ["".join(draw.choices('ab ,;"\\\n\t', k=draw.randrange(7))) for _ in range(3000)]
    notes = [note for note in notes if not (r"\"" in note and "\n" in note)]  # that could be Spark's quoting too
    for separator in ",;\t":
        rows = [[*NAMES, "note", "last"], *((*ROWS[0], note, 1) for note in notes)]
        path = file("log.csv", written(rows, delimiter=separator))
        assert predict(run, path, keep="note")["note"].to_pylist() == notes


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('1,u1,"a,1\n0,u2,b,2\n', 2),
        ('1,u1,"a,1\n0,u2,b,2\n1,u3,c",3\n', 2),
        ('1,u1,a,1\n0,u2,"b,2\n1,u3,27",3\n', 3),
        ('1,u1,"a,1\n0,u2,"b",2\n', 2),
        ('1,u1,"two\nlines",1\n1,u1,"a,1\n' + "0,u2,b,2\n" * 300_000 + '1,u3,c",3\n', 4),
    ],
    ids=range(5),
)
def test_a_stray_quote_swallows_no_rows(text, line, run, file, predict):
    with pytest.raises(ValueError, match=f"line {line}: a quote is not closed"):
        predict(run, file("log.csv", "label,user,item,price\n" + text))
    tabs = file("log.tsv", ("label,user,item,price\n" + text).replace(",", "\t"))
    assert len(predict(run, tabs)) == text.count("\n") - text.count("two")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.zip", b"PK\x03\x04" + bytes(30), "a zip archive"),
        ("log.xlsx", b"PK\x03\x04" + bytes(30), "an Excel workbook"),
        ("log.csv.xz", lzma.compress(b"label,a\n1,2\n"), "compressed with xz"),
        ("log.tar.gz", gzip.compress(b"x"), "a tar archive"),
        ("log.txt", "1 |u u1 |i 7\n-1 |u u2 |i 8\n", "Vowpal Wabbit"),
        ("log.json", json.dumps(TABLE.to_pylist()), "line 1: this is not one whole JSON object"),
        ("log.json", json.dumps(TABLE.to_pylist(), indent=1), "line 1: this is not one whole JSON object"),
        ("log.jsonl", JSON_LINES + '{"label": 1, "user"\n', "line 101: this is not one whole JSON object"),
        ("log.jsonl", JSON_LINES + '{"label": 1} {"label": 0}\n', "line 101: this is not one whole JSON object"),
        ("log.jsonl", JSON_LINES + '{"label": 1, "user": [1]}\n', "line 101: .*user"),
        ("log.jsonl", JSON_LINES + '{"x": ' + "[" * 500_000 + "]" * 500_000 + "}", "line 101: .* 32 levels"),
        ("log.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(100_000)), "over 4,096 keys"),
        ("log.jsonl", JSON_LINES + json.dumps({"user": "u" * (3 << 20)}), "line 101: a line is limited to 2 MiB"),
        ("log.csv", "label,user\n1,a\n" + "\ufefflabel,user\n0,b\n", "line 3: the header is repeated"),
        ("log.csv", "is_click,user\n1,a\n", "has no label.*It has is_click, user"),
    ],
    ids=range(15),
)
def test_what_cannot_be_read_is_named(name, content, message, file, fit):
    with pytest.raises(ValueError, match=message):
        fit(file(name, content))


def test_an_option_beats_a_guess(file, fit):
    path = file("log.txt", "1 |u u1 |i 7\n0 |u u2 |i 8\n")
    assert fit(path, separator="|", no_header=True)[0].sparse == ["col2", "col3"]
    assert fit(file("log.csv", "label,x\n1,[a]\n0,[b]\n"), sparse="x")[0].sparse == ["x"]
    assert fit({"label": [0, 1], "x": [[0.5], [1.5]]}, multi="x")[0].bags == ["x"]


def test_a_mistyped_label_gets_the_nearest_name(file, fit):
    with pytest.raises(ValueError, match=r"no column 'isclick'\. The nearest is 'is_click'"):
        fit(file("log.csv", "is_click,user\n1,a\n"), label="isclick")


def test_a_label_may_have_several_positive_values(fit, tmp_path):
    ratings = {"rating": [2, 3, 4, 5] * 50, "item": list("abcd") * 50}
    fit(ratings, label="rating=4,rating=5", lr=0.5)
    assert (flow.load_model(tmp_path / "run").predict({"item": list("abcd")}) > 0.5).tolist() == [0, 0, 1, 1]


def test_hives_nulls_are_missing_numbers(file, fit):
    rows = [NAMES, *((*row[:3], row[3] if n % 10 > 5 else r"\N") for n, row in enumerate(ROWS))]
    assert fit(file("log.tsv", written(rows, delimiter="\t")))[0].dense == ["price"]


def test_a_huge_number_is_refused_with_its_line(file, fit):
    with pytest.raises(ValueError, match=r"line 3: x is '1e300', which is too large"):
        fit(file("log.csv", "label,u,x\n1,a,1.5\n0,a,1e300\n0,a,2\n"), dense_transform="standard")


def test_vectors_and_structs_are_inputs(fit, rng, tmp_path):
    labels = rng.integers(0, 2, 400)
    vectors = (rng.normal(size=(400, 8)) + labels[:, None]).tolist()
    table = pa.table({"label": labels, "v": vectors, "device": [{"os": "a", "size": {"x": 1.5}}, None] * 200})
    schema, _ = fit(table)
    assert (schema.dense, schema.vectors, schema.sparse) == (["device.size.x", "v"], {"v": 8}, ["device.os"])
    assert train.evaluate(tmp_path / "run", table)["auc"] > 0.95
    with pytest.raises(ValueError, match=r"row 2: v is .* must be a list of 8 numbers"):
        train.evaluate(tmp_path / "run", table[:2].set_column(1, "v", pa.array([vectors[0], [1.0]])))
    assert fit(table.append_column("u", pa.array([1] * 400)), ignore="device")[0].inputs == ["v", "u"]
    with pytest.raises(ValueError, match="'m' holds map"):
        fit(table.append_column("m", pa.array([[("a", 1.0)]] * 400, pa.map_(pa.string(), pa.float32()))))


def test_recboles_types_give_the_roles(file, fit):
    header = "user:token\tscore:float\ttags:token_seq\tv:float_seq\tlabel:float\n"
    schema, _ = fit(file("log.inter", header + "1.5\t3\ta b\t1 2 3\t1\n2.5\t4\tc\t4 5 6\t0\n"))
    assert (schema.sparse, schema.dense, schema.bags, schema.vectors) == (["user"], ["score", "v"], ["tags"], {"v": 3})
    assert schema.reading.list_separator == " "


def test_time_gives_the_hour_and_weekday_of_its_zone(fit, tmp_path):
    fit({"label": [0, 1], "at": ["2024-03-04 01:30:00+09:00", "2024-03-05 23:00:00+09:00"]}, time="at")
    model, same = flow.load_model(tmp_path / "run"), ["2024-03-03T16:30Z", 1709483400, 1709483400000]
    assert model.keys("at:hour", same).tolist() == flow.hash_keys("at:hour", [1] * 3).tolist()
    assert model.keys("at:weekday", same).tolist() == flow.hash_keys("at:weekday", [0] * 3).tolist()
    with pytest.raises(ValueError, match=r"row 1: at is '03/04/2024', but must be a time"):
        model.predict({"at": ["03/04/2024"]})


@pytest.mark.parametrize(
    ("name", "values", "options", "warning"),
    [
        ("stamp", [1709510400 + n // 2 for n in range(100)], {}, "seems to hold times.*--time"),
        ("day", ["2024-03-04", "2024-03-05"] * 50, {}, "seems to hold times.*--time"),
        ("view_count", list(range(50)) * 2, {}, "seems to hold counts.*--dense"),
        ("tags", ["a b", "c"] * 50, {"multi": "tags"}, "--list-separator"),
        ("version", ["1.1", "1.10"] * 50, {"sparse": "version"}, "1.10 and 1.1, which are one number"),
        ("v", [[0.5], [0.5, 1.5]] * 50, {}, "differ in length"),
        ("day", [20240304] * 100, {"time": "day"}, "before 1980"),
    ],
)
def test_a_column_that_is_probably_misread_gets_a_warning(name, values, options, warning, fit):

    assert re.search(f"{name}.*{warning}", fit(TABLE.append_column(name, pa.array(values)), **options)[1])
    assert fit(TABLE)[1] == ""


@pytest.fixture
def partitioned(file, tmp_path):
    for hour in range(12):
        file(f"log/site=a%2Fb/hour={hour}/part-0.csv", written([NAMES, *ROWS[hour * 8 : hour * 8 + 8]]))
    for name, content in (("_SUCCESS", "{}"), ("part-1.csv", ""), ("part-2.csv.gz", gzip.compress(b""))):
        file(f"log/site=a%2Fb/hour=0/{name}", content)
    return tmp_path / "log"


def test_a_partition_is_a_column_on_request(partitioned, run, fit, predict):
    schema, warnings = fit(partitioned)
    assert (schema.sparse, "'hour' is a partition" in warnings) == (["item", "user"], True)
    assert fit(partitioned, dense="hour", sparse="site")[0].inputs == ["hour", "price", "item", "site", "user"]
    for data in (partitioned, partitioned / "*/*/*"):
        found = predict(run, data, keep="site,hour").to_pydict()
        assert (set(found["site"]), found["hour"]) == ({"a/b"}, [str(n // 8) for n in range(96)])


def test_a_column_of_later_files_is_named(file, fit, tmp_path):
    file("log/0.parquet", TABLE.drop(["item"]))
    file("log/1.parquet", TABLE)
    assert "1.parquet has 'item', which" in fit(tmp_path / "log")[1]


def test_json_files_may_leave_out_a_null_key(file, fit, tmp_path):
    file("log/0.jsonl", '{"label": 1, "user": "a", "device": null}\n')
    file("log/1.jsonl", '{"label": 0, "device": {"os": "b"}, "tags": [null, null]}\n{"label": 0, "tags": [1]}\n')
    assert fit(tmp_path / "log")[0].inputs == ["device.os", "user", "tags"]
    with pytest.raises(ValueError, match=r"has no column 'device\.os'"):
        train.evaluate(tmp_path / "run", tmp_path / "log/0.jsonl")


def test_parquet_row_groups_before_the_validation_rows_are_not_read_again(fit, tmp_path, monkeypatch):
    pq.write_table(TABLE, tmp_path / "log.parquet", row_group_size=10)
    groups, original = [], pq.ParquetFile.iter_batches

    def iter_batches(self, size, numbers, *others, **options):
        groups.extend(numbers)
        return original(self, size, numbers, *others, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", iter_batches)
    fit(tmp_path / "log.parquet")
    assert sorted(groups) == sorted([*range(10)] * 2)  # for the roles, and then to train or validate


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([[None], [1.5]], [None, 1.5]),
        ([[7], ["a"]], ["7", "a"]),
        ([[2**62 + 1], [1.5]], [str(2**62 + 1), "1.5"]),
        ([[[]], [[1, 2]]], [[], [1, 2]]),
        ([[{"a": b"\xff"}]], [{"a": b"\xff"}]),
    ],
)
def test_keep_has_a_type_for_the_values_of_all_files(parts, expected, run, file, predict):
    files = [file(f"{n}.parquet", TABLE[:1].append_column("x", pa.array(part))) for n, part in enumerate(parts)]
    assert predict(run, files, keep="x")["x"].to_pylist() == expected


def test_keep_changes_no_value(run, file, predict, tmp_path):
    values = ["007", " 1.50 ", "True", r"\N", "-abc_1", "@ann", "+49 30 1234", "2024-03-04T12:00:00+09:00"]
    table = TABLE[: len(values)].append_column("x", pa.array(values))
    text = written([table.column_names, *(row.values() for row in table.to_pylist())])
    assert "warnings" not in train.predict(run, file("log.csv", text), tmp_path / "out.csv", keep="x")
    assert [row["x"] for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())] == values
    for value in (values[-1], 2**64 - 1):
        record = file("log.jsonl", json.dumps({**TABLE.to_pylist()[0], "x": value}))
        assert str(predict(run, record, keep="x")["x"][0]) == str(value)


@pytest.mark.parametrize("value", [[1], {"a": 1}, b"\xff"])
def test_keep_says_what_a_csv_cannot_hold(value, run, tmp_path):
    with pytest.raises(ValueError, match=r"'x' holds .* \.parquet"):
        train.predict(run, TABLE[:1].append_column("x", pa.array([value])), tmp_path / "out.csv", keep="x")
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize("text", [written([NAMES, *ROWS * 12_000]), JSON_LINES], ids=["long csv", "json"])
def test_predict_works_in_a_pipe(text, run, file, tmp_path):
    train.predict(run, file("log.txt", text), tmp_path / "out.csv", keep="item")
    command = [sys.executable, "-m", "one_embedding", "predict", run, "-", "--out", "-", "--keep", "item"]
    assert subprocess.check_output(command, input=text.encode()) == (tmp_path / "out.csv").read_bytes()
