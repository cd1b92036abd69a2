"""`export --column`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import one_embedding as flow
from one_embedding import train

ROWS = [{"label": n % 2, "item": n % 5 if n else 99, "tags": ["a", f"t{n % 3}"], "price": n / 7} for n in range(200)]


@pytest.fixture
def log(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "log.parquet")
    return tmp_path / "log.parquet"


@pytest.mark.parametrize(
    ("model", "parts"), [("dlrm", ["embedding"]), ("deepfm", ["embedding", "bias"]), ("lr", ["bias"])]
)
def test_values_come_with_their_rows(model, parts, log, command, tmp_path):
    train.fit(log, run := tmp_path / "run", model=model, epochs=1, dim=4)
    command("export", run, "--format", "serving", "--out", tmp_path / "live")
    for source, column, values in [
        (run, "ITEM", [1, 2, 3, 4, 0]),
        (tmp_path / "live", "tags", ["a", "t0", "t1", "t2"]),
    ]:
        out, twice = tmp_path / f"{column}.parquet", ["--values-from", log] * 2
        result, found = command("export", source, "--column", column, *twice, "--out", out), pq.read_table(out)
        assert (result["rows"], result["values_without_rows"]) == (len(values), column == "ITEM")
        assert (found.column_names, found["value"].to_pylist()) == (["value", "key", *parts], values)
        keys = flow.load_model(run).keys(column, values)
        assert found["key"].to_pylist() == keys.tolist()
        rows = np.column_stack([found[part].to_pylist() for part in parts])
        np.testing.assert_array_equal(rows, flow.open_table(run).lookup(keys)[0])


def test_a_list_of_values_will_do_and_mistakes_are_named(log, command, tmp_path):
    train.fit(log, run := tmp_path / "run", model="fm", epochs=1)
    (tmp_path / "items.csv").write_text("Item\n3.0\n3\n77\n")
    out, values = ("--out", tmp_path / "out.parquet"), ("--values-from", tmp_path / "items.csv")
    assert command("export", run, "--column", "item", *values, *out)["values_without_rows"] == 1
    assert pq.read_table(out[1])["value"].to_pylist() == ["3.0"]
    (tmp_path / "none.csv").write_text("item\n")
    for args, message in [
        (["--column", "item", "--values-from", tmp_path / "none.csv", *out, "--overwrite"], "has no rows"),
        (["--column", "item", *out], "--values-from"),
        ([*values, *out], "is for --column"),
        (["--column", "item", *values, *out], "--overwrite"),
        (["--column", "price", *values, *out, "--overwrite"], "no id column 'price'. It has item, tags"),
        (["--column", "item", *values, *out, "--int8"], "takes no options but"),
        (["--column", "item", *values, "--out", tmp_path / "out.csv"], ".parquet"),
        (["--column", "item", "--values-from", log, "--out", log, "--overwrite"], "one of the inputs"),
    ]:
        assert message in command.error("export", run, *args)
