"""Cases for the text formats. What is accepted of libsvm and libffm must be what a plain reading gives."""

import csv
import io
import json
import re

import numpy as np

from one_embedding.data import inference, sources
from one_embedding.data.dataset import Dataset
from one_embedding.data.events.files import EventFiles, event_schema
from one_embedding.data.events.histories import group_by_user
from one_embedding.data.reading import Reading
from one_embedding.data.roles import Roles
from one_embedding.train.options import Settings
from one_embedding.train.tasks.ranking import RankingTask

from .mutations import changed_bytes
from .stored import REFUSED, attempt

_MOST_LINES = 2000  # beyond which the plain reading would take most of a case's time
CLICKS = RankingTask.target_reader(Settings())


def _sample(random, with_fields):
    even, labelled = random.random() < 0.5, random.random() < 0.9
    lines = (
        [random.choice(["0", "1", "-1", "+1"])] * labelled
        + [
            f"{field}:" * with_fields + f"{random.randrange(50)}:{random.choice(['1', '0.5', '-2.', '.1', '3e-2'])}"
            for field in range(3 if even else random.randint(1, 4))
        ]
        + ["# note"] * (random.random() < 0.1)
        for _ in range(random.randint(1, 12))
    )
    return "".join(" ".join(line) + "\n" for line in lines).encode()


def _plain_rows(data, fields):
    data = data.removeprefix(b"\xef\xbb\xbf")
    for line in data.split(b"\n" if b"\n" in data else b"\r"):
        if line.strip(b" \r"):
            words = [word.decode() for word in re.split(b"#", line)[0].split()] or [""]
            label, bags = None if ":" in words[0] else words.pop(0), [[] for _ in range(fields)]
            for place, (*field, index, value) in enumerate(word.split(":") for word in words):
                number = int(field[0].lstrip("0") or 0) if field else place * (fields > 1)
                bags[number].append({"id": index, "weight": float(np.float32(value))})
            yield label, bags


def _open(path):
    return sources.open_sources(sources.find_inputs([path]), Roles().form)


def _rows(path):
    source = _open(path)[0]
    rows = [row for piece in source.pieces(source.names) for row in piece.parse().columns.to_pylist()]
    return source.form.fields, "label" in source.names, [(row.pop("label", None), [*row.values()]) for row in rows]


def _examples(path, **roles):
    files = _open(path)
    schema = inference.infer_schema(files, Roles(**roles), Reading(), CLICKS)[0]
    return list(Dataset(files, schema, CLICKS, training=True).read())


def _check_sound(examples):
    """A label is 0, 1 or a share between them."""
    for part in examples:
        assert np.isfinite(part.dense).all() and np.isfinite(part.bags.scales).all()
        assert ((part.labels >= 0) & (part.labels <= 1)).all()


def _case(random, scratch, ending):
    data = changed_bytes(random, _sample(random, ending == "libffm"))
    data = b"\n".join(data.split(b"\n")[:_MOST_LINES])
    (scratch / "case").mkdir()
    for path in (scratch / "case" / f"log.{ending}", scratch / "case/log.txt"):  # the second's kind is guessed
        path.write_bytes(data)
        if (examples := attempt(_examples, path)) is not REFUSED:
            _check_sound(examples)
    if (found := attempt(_rows, scratch / "case" / f"log.{ending}")) is not REFUSED:
        fields, is_labelled, rows = found
        assert rows == [(label if is_labelled else None, bags) for label, bags in _plain_rows(data, fields)]
    return found is REFUSED


def libsvm(random, scratch):
    return _case(random, scratch, "libsvm")


def libffm(random, scratch):
    return _case(random, scratch, "libffm")


_CELLS = ["a", "", "7", "2.50", " é ", "a|b", "[1, 2]", "2024-03-04 18:30", 'say "x"', "two\nlines", "x,y", "x\ty"]


def _records(random):
    return [
        {"label": random.choice("01"), "user": random.choice(_CELLS), "price": str(random.random())}
        for _ in range(random.randint(1, 30))
    ]


def _chunks(source):
    return [piece.parse().columns.to_pylist() for piece in source.pieces(source.names)]


def _table_case(random, scratch, name, sound):
    """Blocks that are read by their places, once counted, must be those that were streamed."""
    (scratch / "case").mkdir()
    (path := scratch / "case" / name).write_bytes(changed_bytes(random, sound.encode()))

    def read_twice():
        source = _open(path)[0]
        streamed = _chunks(source)
        assert (source.count_rows(), repr(_chunks(source))) == (sum(map(len, streamed)), repr(streamed))

    attempt(read_twice)
    if (examples := attempt(_examples, path)) is not REFUSED:
        _check_sound(examples)
    return examples is REFUSED


def delimited(random, scratch):
    text, separator = io.StringIO(), random.choice(",\t;")
    writer = csv.DictWriter(text, ["label", "user", "price"], delimiter=separator, quoting=random.choice([0, 1]))
    writer.writeheader()
    writer.writerows(_records(random))
    return _table_case(random, scratch, "log.csv", text.getvalue())


def json_lines(random, scratch):
    nested = {"tags": [1, 2], "device": {"os": "x"}}
    lines = (json.dumps(record | (nested if random.random() < 0.5 else {})) + "\n" for record in _records(random))
    return _table_case(random, scratch, "log.jsonl", "".join(lines))


_DATES = ["2024-03-04", "2024-03-04 18:30", "2024-02-29T23:59:59.123456789Z", "1999-12-31 00:00:00 -03:30"]
_LISTS = ["a|b", "", "[1, 2]", "['a', \"b,c\", None]", "[1 2 3]", "[np.int64(7), Decimal('2.50')]", "[]", "['\\u00e9']"]


def _write_changed_cells(random, path, rows):
    """The file stays well formed, so that its values reach their parsers."""
    row = random.choice(rows)
    name = random.choice(list(row))
    row[name] = changed_bytes(random, row[name].encode()).decode(errors="replace")
    path.parent.mkdir()
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(row))
        writer.writeheader()
        writer.writerows(rows)


def cells(random, scratch):
    """Times, lists and vectors, as text."""
    rows = [
        {
            "label": random.choice("01"),
            "at": random.choice([*_DATES, "1709577000", "1709577000123"]),
            "tags": random.choice(_LISTS),
            "taste": random.choice(["[0.5, -1e-3]", "[1. 2.]"]),
            "user": random.choice(_CELLS + _DATES),
        }
        for _ in range(random.randint(1, 8))
    ]
    _write_changed_cells(random, path := scratch / "case/log.csv", rows)
    examples = attempt(lambda: _examples(path, time="at", multi=["tags"], dense=["taste"]))
    if examples is not REFUSED:
        _check_sound(examples)
        assert sum(map(len, examples)) == len(rows)
    return examples is REFUSED


def events(random, scratch):
    """Every event that is accepted must end in its user's history."""
    times = random.choice([_DATES, ["1", "-2.5", "3e9"]])
    rows = [
        {"user": random.choice(["u1", "7", " é "]), "item": random.choice(["a", "2.50"]), "at": random.choice(times)}
        for _ in range(random.randint(1, 8))
    ]
    _write_changed_cells(random, path := scratch / "case/events.csv", rows)

    def read():
        files = _open(path)
        return group_by_user(EventFiles(files, event_schema(files[0], "user", "item"), "at").read())

    if (histories := attempt(read)) is not REFUSED:
        assert sum(len(block.items.values) for block in histories.blocks()) == len(rows)
    return histories is REFUSED
