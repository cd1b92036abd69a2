"""Cases for stored models, and for requests to them. Damage must be refused or change nothing."""

import functools
import json
import shutil

import numpy as np

import one_embedding as flow
from one_embedding._io.progress import Progress
from one_embedding.export import maintenance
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


_model = functools.cache(flow.load_model)


def request(random, _):
    """An export and its run must agree on what they take, and on its scores."""
    columns = {name: values[:3] for name, values in files.columns(NEWEST / "tuesday.csv").items()}
    columns |= {"price": [0.5, None, 2], "item": [1, 2.0, "3"]}
    try:
        asked = json.loads(changed_bytes(random, json.dumps(columns).encode()))
    except (ValueError, RecursionError):
        return True
    quick, general = (attempt(_model(NEWEST / name).predict, asked) for name in ("serving", "monday"))
    assert (quick is REFUSED) == (general is REFUSED)
    assert quick is REFUSED or np.allclose(quick, general, atol=1e-5)
    return quick is REFUSED
