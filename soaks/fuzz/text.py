"""Cases for libsvm and libffm. What is accepted must be what a plain reading, a line at a time, gives."""

import re

import numpy as np

from one_embedding.data import inference, sources
from one_embedding.data.dataset import Dataset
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


def _examples(path):
    files = _open(path)
    schema = inference.infer_schema(files, Roles(), Reading(), CLICKS)[0]
    return list(Dataset(files, schema, CLICKS, training=True).read())


def _case(random, scratch, ending):
    data = changed_bytes(random, _sample(random, ending == "libffm"))
    data = b"\n".join(data.split(b"\n")[:_MOST_LINES])
    (scratch / "case").mkdir()
    for path in (scratch / "case" / f"log.{ending}", scratch / "case/log.txt"):  # the second's kind is guessed
        path.write_bytes(data)
        if (examples := attempt(_examples, path)) is not REFUSED:
            assert all(np.isfinite(part.bags.scales).all() and np.isin(part.labels, (0, 1)).all() for part in examples)
    if (found := attempt(_rows, scratch / "case" / f"log.{ending}")) is not REFUSED:
        fields, is_labelled, rows = found
        assert rows == [(label if is_labelled else None, bags) for label, bags in _plain_rows(data, fields)]
    return found is REFUSED


def libsvm(random, scratch):
    return _case(random, scratch, "libsvm")


def libffm(random, scratch):
    return _case(random, scratch, "libffm")
