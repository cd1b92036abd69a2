"""Cases for tables, deltas and checkpoints. Damage must be refused or change nothing. A forgery may also be read."""

import contextlib
import functools
import io
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np

import one_embedding as flow
from one_embedding._io.progress import Progress
from one_embedding.export import deltas, maintenance
from one_embedding.store.snapshots import discovery
from one_embedding.store.snapshots.records import record_type
from tests.released import files
from tests.support import GOLDEN, STORES, saved_rows

from .mutations import changed_bytes, forge_document, sign_entries, sign_segment

RELEASED = GOLDEN.with_name("released") / "v1"
REFUSED = object()


def attempt(call, *args):
    """A refusal is one of the errors that the command line shows as a message."""
    try:
        return call(*args)
    except (OSError, ValueError, FloatingPointError) as error:
        assert str(error)
        return REFUSED


def damage(random, paths):
    path = random.choice(sorted(path for path in paths if path.is_file()))
    path.write_bytes(changed_bytes(random, path.read_bytes()))
    return path


def _readings(path, name, store):
    def loaded():
        table, optimizer = files.make_table(name, STORES[store](path))
        with table:
            table.load_snapshot("second")
            with contextlib.suppress(OverflowError):  # a forged weight may be too large to update
                files.take_step(table, optimizer, files.KEYS)
            return files.read(table).tobytes()

    return [
        attempt(call)
        for call in (
            lambda: [column.tobytes() for column in saved_rows(path, "second")],
            lambda: flow.open_table(path, "second").lookup(files.KEYS)[0].tobytes(),
            lambda: maintenance.describe(path, "second")["rows"],
            lambda: maintenance.verify(path, ["second"], Progress()),
            loaded,
        )
    ]


@functools.cache
def _sound_readings(scratch, folder, name):
    readings = _readings(shutil.copytree(RELEASED / folder, scratch / f"sound-{folder}"), name, "device_mem")
    assert REFUSED not in readings
    return readings


def _table_case(random, scratch, harm):
    name, folder = random.choice([("adam", "adam"), ("narrow", "narrow"), ("adam", "shards")])
    path = shutil.copytree(RELEASED / folder, scratch / "case", ignore=shutil.ignore_patterns("first"))
    is_forged = harm(random.choice(sorted(path.rglob("manifest.json"))))
    readings = _readings(path, name, random.choice(["device_mem", "log"]))
    for found, sound in zip(readings, _sound_readings(scratch, folder, name), strict=True):
        assert is_forged or found is REFUSED or found == sound
    return REFUSED in readings


def segment(random, scratch):
    def harm(manifest):
        path = damage(random, [*manifest.parent.glob("*.seg"), *manifest.parent.glob("*.zst")])
        if is_forged := random.random() < 0.5:
            if path.suffix == ".seg":
                width = 3 if json.loads(manifest.read_bytes())["row_dtype"] == "bfloat16" else 9
                sign_segment(path, record_type(width).itemsize)
            sign_entries(manifest)
        return is_forged

    return _table_case(random, scratch, harm)


def manifest(random, scratch):
    def harm(path):
        is_forged = random.random() < 0.8
        forge_document(random, path) if is_forged else damage(random, [path])
        return is_forged

    return _table_case(random, scratch, harm)


def _served(export):
    if "serving" in export.name:
        return flow.load_model(export).predict(files.columns(RELEASED / "tuesday.csv")).tobytes()
    table = flow.open_table(export)
    return table.num_rows(), table.lookup(saved_rows(RELEASED / "tuesday/tables/ids", "final").keys)[0].tobytes()


@functools.cache
def _before_and_after(scratch, kind):
    export = shutil.copytree(RELEASED / kind, scratch / f"sound-{kind}")
    before = _served(export)
    deltas.apply(export, RELEASED / f"{kind}-delta")
    return before, _served(export)


def delta(random, scratch):
    """LMDB's own files are damaged but not forged, since that would test LMDB."""
    kind, choice = random.choice(["lmdb", "serving", "serving"]), random.random()
    export, change = (shutil.copytree(RELEASED / name, scratch / "case" / name) for name in (kind, f"{kind}-delta"))
    if choice < 0.3:
        damage(random, change.iterdir())
    elif choice < 0.4 and kind == "serving":
        damage(random, change.glob("dense-*"))
        sign_entries(change / "export.json")
    else:
        forge_document(random, change / "export.json")
    is_refused, served = attempt(deltas.apply, export, change) is REFUSED, attempt(_served, export)
    assert (choice >= 0.3 and not is_refused) or served == _before_and_after(scratch, kind)[not is_refused]
    return is_refused


def checkpoint(random, scratch):
    path = shutil.copytree(RELEASED / "narrow-checkpoint", scratch / "case")
    if (choice := random.random()) < 0.4:
        damage(random, [path / "checkpoint.json"] * (choice < 0.1) + [*path.glob("*/tensors.safetensors")])
    if 0.2 < choice < 0.4:
        sign_entries(path / "checkpoint.json")
    elif choice >= 0.4:
        forge_document(random, path / "checkpoint.json")
    state = attempt(flow.load, path, None, "cpu")
    assert choice > 0.2 or state is REFUSED or repr(state) == repr(flow.load(RELEASED / "narrow-checkpoint"))
    return state is REFUSED


def _plain_rows(shard, name):
    """Read a OneFlow shard a row at a time, by the manual's description."""
    key_bytes, row_bytes, physical, blocks = (
        int((shard / file).read_bytes())
        for file in ("KEY_SIZE", "VALUE_SIZE", "PHYSICAL_BLOCK_SIZE", "NUM_LOGICAL_BLOCKS_PER_CHUNK")
    )
    block, read = -(-row_bytes // physical) * physical, functools.cache(Path.read_bytes)
    for index in (shard / "snapshots" / name / "LIST").read_bytes().decode().split():
        for slot in np.fromfile(shard / "snapshots" / name / index, "<u8").tolist():
            chunk, place = divmod(slot, blocks * (block // row_bytes))
            at = place // (block // row_bytes) * block + place % (block // row_bytes) * row_bytes
            key = read(shard / f"keys/key-{chunk:012d}")[place * key_bytes : (place + 1) * key_bytes]
            yield (
                int.from_bytes(key, "little", signed=True),
                read(shard / f"values/value-{chunk:012d}")[at : at + row_bytes],
            )


def oneflow_table(random, scratch):
    """The format has no checksums, so what is read must be what the damaged files say."""
    source = GOLDEN / "tables" / random.choice(["i64_d10_b512_s3", "i32_d7_b4096_s3", "i64_d3_b512_s3_overwrite"])
    path = shutil.copytree(source, scratch / "case")
    name = json.loads((path / "meta.json").read_text())["snapshots"][0]["name"]
    for _ in range(random.choice([1, 1, 2])):
        damage(random, path.glob("*-*/**/*"))
    batches = attempt(lambda: list(discovery.open_any_format(path, name).scan()))
    if batches is not REFUSED:
        found = [(key, row.tobytes()) for rows in batches for key, row in zip(rows.keys, rows.values, strict=True)]
        assert found == [row for shard in sorted(path.glob("*-*")) for row in _plain_rows(shard, name)]
    return attempt(maintenance.verify, path, [name], Progress()) is REFUSED


def oneflow_checkpoint(random, scratch):
    """A tensor that is read must hold the bytes of one of the checkpoint's files."""
    path = shutil.copytree(GOLDEN / "checkpoint/model", scratch / "case")
    if random.random() < 0.3:
        data = {(1, "a"): [np.eye(2), np.float32(1), {2, 3}, b"x", 2**70], "shared": [(0, 1)] * 3}
        (path / "pickled_data").write_bytes(pickle.dumps({"protocol_version": 1, "data": data}, random.randint(0, 5)))
    damage(random, [path / "pickled_data"] if random.random() < 0.7 else path.glob("*/*"))
    state = attempt(flow.load, path)
    tensors = [value for value in state.values() if flow.is_tensor(value)] if isinstance(state, dict) else []
    assert {tensor.numpy().tobytes() for tensor in tensors} <= {file.read_bytes() for file in path.glob("*/out")}
    return state is REFUSED


@functools.cache
def _torch_archive():
    import torch

    whole, file = torch.arange(24.0).reshape(2, 3, 4), io.BytesIO()
    state = {"whole": torch.nn.Parameter(whole), "view": whole[1].T[1:], "narrow": whole.bfloat16(), "step": 3}
    torch.save({**torch.nn.BatchNorm1d(2).state_dict(), **state}, file)
    return file.getvalue()


def torch_checkpoint(random, scratch):
    """Zip's checksums cover the members, so damage to the archive is refused or changes nothing."""
    (scratch / "case").mkdir()
    path, sound = scratch / "case/state.pt", _torch_archive()
    path.write_bytes(sound)
    expected = repr(flow.load(path))
    if is_forged := random.random() < 0.7:
        with zipfile.ZipFile(io.BytesIO(sound)) as source, zipfile.ZipFile(path, "w") as forged:
            names = source.namelist()
            victim = names[0] if random.random() < 0.8 else random.choice(names)
            for name in names:
                forged.writestr(name, changed_bytes(random, source.read(name)) if name == victim else source.read(name))
    else:
        damage(random, [path])
    state = attempt(flow.load, path)
    assert is_forged or state is REFUSED or repr(state) == expected
    return state is REFUSED
