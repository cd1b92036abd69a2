"""How often a run reads and parses its files."""

import collections
import errno
from unittest import mock

import pytest

from one_embedding import train
from one_embedding._io.files import digest_of
from one_embedding.data import dataset, files, spool
from one_embedding.data.chunks import Form
from one_embedding.data.formats import lines
from one_embedding.data.reading import Reading
from one_embedding.train.run import Run

ROWS = 2000
OPTIONS = {"model": "lr", "epochs": 3, "patience": 3}


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text("label,user\n" + "".join(f"{int(n % 3 == 0)},u{n % 30}\n" for n in range(ROWS)))
    return tmp_path / "log.csv"


def test_counting_gives_the_digest_and_later_epochs_parse_nothing(log, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "digest_of", None)
    with mock.patch.object(dataset, "convert", wraps=dataset.convert) as convert:
        assert train.fit(log, tmp_path / "run", **OPTIONS)["epochs"] == 3
    assert convert.call_count == 2  # the file's one block, for training and for validation
    assert [digest for _, digest in Run.read(tmp_path / "run").data] == [digest_of(log)]


def test_without_room_for_parsed_rows_the_model_is_the_same(log, tmp_path, monkeypatch):
    expected = train.fit(log, tmp_path / "roomy", **OPTIONS)["valid_logloss"]
    for name, patch in {
        "little": mock.patch.object(spool.shutil, "disk_usage", lambda _: collections.namedtuple("_", "free")(1000)),
        "full": mock.patch.object(spool, "write_at", side_effect=OSError(errno.ENOSPC, "full")),
    }.items():
        with patch, mock.patch.object(dataset, "convert", wraps=dataset.convert) as convert:
            assert train.fit(log, tmp_path / name, **OPTIONS)["valid_logloss"] == expected
        assert convert.call_count > 4


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("separator", [",", "\t", "::"])
def test_a_block_that_is_read_by_its_place_is_the_streamed_one(separator, ending, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 64)
    values = ["a", f'"b{ending}c"', '"d ""e"""', "", *['"stray'] * (separator == "\t")]
    rows = [f"{n % 2}{separator}{values[n % len(values)]}{ending * (1 + (n % 11 == 0))}" for n in range(99)]
    (path := tmp_path / "log.txt").write_text(
        f"\ufefflabel{separator}user{ending}{''.join(rows)}1{separator}z", newline=""
    )
    source = files.DataFile(path).open(Form(reading=Reading(separator)))

    def read():
        chunks = [piece.parse() for piece in source.pieces(source.names)]
        return [(chunk.columns.to_pydict(), chunk.place(0)) for chunk in chunks]

    streamed = read()
    assert source.count_rows() == 100
    monkeypatch.setattr(lines, "_decoded", None)
    assert read() == streamed
