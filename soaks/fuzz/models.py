"""Cases for stored models, and for the commands that go on with them. Damage must be refused or change nothing."""

import contextlib
import functools
import json
import shutil
import tomllib
from unittest import mock

import numpy as np

import one_embedding as flow
from one_embedding import train
from one_embedding._io.progress import Progress
from one_embedding.export import maintenance
from one_embedding.train.run import Run
from soaks.file_operations import run_command
from tests.released import files

from .mutations import changed_bytes, forge_document, sign_entries
from .stored import REFUSED, RELEASED, attempt, damage

NEWEST = max(RELEASED.parent.glob("v*"))


def _answers(path):
    if path.name.startswith(("sasrec", "two_tower")):
        return files.recommendations(path).tobytes()
    return flow.load_model(path).predict(files.columns(NEWEST / "tuesday.csv")).tobytes()


_sound_answers = functools.cache(_answers)


def run(random, scratch):
    """Its description and trace, its weights, its tables, a stream's position, and a catalogue with its histories."""
    name = random.choice(["monday", "wider", "stream", "sasrec", "two_tower"])
    path = shutil.copytree(NEWEST / name, scratch / "case" / name)
    is_forged = random.random() < 0.6
    forge_document(random, path / "run.json") if is_forged else damage(random, path.rglob("*"))
    answers = attempt(_answers, path)
    assert is_forged or answers is REFUSED or answers == _sound_answers(NEWEST / name)
    return answers is REFUSED


def serving_export(random, scratch):
    """An export is verified once it has been copied, as the manual asks. LMDB's own files are not forged."""
    name, choice = random.choice(["serving", "int8", "published", "sasrec-serving"]), random.random()
    path = shutil.copytree(NEWEST / name, scratch / "case" / name)
    if choice < 0.4:
        damage(random, path.iterdir())
    elif choice < 0.7:
        damage(random, [*path.glob("*.index"), *path.glob("*.arrow"), *path.glob("dense-*")])
        sign_entries(path / "export.json")
    else:
        forge_document(random, path / "export.json")
    if attempt(maintenance.verify_path, path, None, Progress()) is REFUSED:
        return True
    answers = attempt(_answers, path)
    assert choice >= 0.4 or answers == _sound_answers(NEWEST / name)
    return answers is REFUSED


def search(random, scratch):
    """The trials of `tune`. One more is run, so that the sampler reads them too."""
    path = shutil.copytree(NEWEST / "tuned", scratch / "case")
    trials = path / ".search/trials.json"
    is_forged = random.random() < 0.8
    forge_document(random, trials) if is_forged else damage(random, [trials])
    tuning = functools.partial(train.tune, trials=3, resume=True, **files.TUNING)
    results = attempt(tuning, NEWEST / "monday.csv", path)
    assert is_forged or results is REFUSED or len(results["trials"]) == 3
    return results is REFUSED


def config(random, scratch):
    """The data is absent, so options that are accepted train nothing."""
    (scratch / "case").mkdir()
    sound = (NEWEST / "tuned/best.toml").read_text()
    name, sound = random.choice([("best.toml", sound), ("best.json", json.dumps(tomllib.loads(sound)))])
    (path := scratch / "case" / name).write_bytes(changed_bytes(random, sound.encode()))
    error = run_command(f"train {scratch}/absent.csv --config {path} --out {scratch}/case/run")
    assert error
    return "absent.csv" not in error


def stream(random, scratch):
    """A stream's run and the export that it publishes. After a resume, they must agree."""
    (scratch / "case").mkdir()
    run, export = (shutil.copytree(NEWEST / name, scratch / "case" / name) for name in ("stream", "published"))
    harmed = damage(random, [*run.rglob("*"), *export.glob(".publishing/*"), export / "export.json"])
    with (NEWEST / "tuesday.csv").open() as rows, mock.patch("sys.stdin", rows), contextlib.chdir(scratch / "case"):
        if run_command(files.STREAMING):
            return True
    assert Run.read(run).results["train_rows"] == 2 * 192, harmed
    scores = (np.frombuffer(_answers(path), np.float32) for path in (run, export))
    assert np.allclose(*scores, atol=1e-5), harmed
    return False
