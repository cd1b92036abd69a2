"""Write one of each kind of stored file, from synthetic data: `python -m tests.released.files NEW_FOLDER`.

Run it when a format changes, and commit the folder beside the others. A folder is never changed once it is committed.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import one_embedding as flow
from benchmarks.following import training
from one_embedding import train
from one_embedding.data.synthetic_events import synthetic_events, synthetic_items
from one_embedding.train.models import MODELS, RETRIEVERS
from one_embedding.train.trainer import Trainer

KEYS = np.array([*range(40), 2**55 - 1, 2**55])
TRAINING = {"model": "fm", "dim": 4, "multi": "tags", "epochs": 1, "batch_size": 32, "valid": 0, "lr": 0.05}
EVENTS = {"user": "user", "item": "item", "time": "step"}
STREAMING = "train - --out stream --resume --publish published --model fm --dim 4 --multi tags --batch-size 32"
FOLLOWING = ["--follow", "--model", "fm", "--dim", 4, "--multi", "tags", "--batch-size", 32]
TUNING = {"model": "fm", "dim": 4, "multi": "tags", "epochs": 1, "valid": 0.25}
_INITIALIZERS = flow.make_uniform_initializer(-1, 1), flow.make_normal_initializer(0, 1)
# By folder: the optimizer, the store that wrote it, and the module's options.
TABLES = {
    "adam": (flow.optim.Adam, lambda path: flow.make_device_mem_store_options(path, 8), {"admit_after": 2}),
    "narrow": (
        flow.RowWiseAdagrad,
        lambda path: flow.make_cached_ssd_store_options(0.001, path),
        {"row_dtype": flow.bfloat16, "key_space": "per_table"},
    ),
}


def make_table(name, store_options):
    optimizer, _, options = TABLES[name]
    tables = list(map(flow.make_table_options, _INITIALIZERS))
    table = flow.Embedding(
        "ids", 3, flow.float32, flow.int64, tables, store_options, seed=7, admission_mb=1, **options
    )  # fmt: skip
    return table, optimizer(table.parameters(), lr=0.1)


def take_step(table, optimizer, keys):
    table(flow.tensor(keys)).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def read(table):
    with flow.no_grad():
        return table(flow.tensor(KEYS)).numpy().copy()


def write_table(folder, name):
    """Yield what the table reads as at each snapshot, and one step later, which shows its state and counts."""
    table, optimizer = make_table(name, TABLES[name][1](folder / name))
    with table:
        for keys in (KEYS[:30], KEYS[:20], KEYS[20:30]):
            take_step(table, optimizer, keys)
        table.save_snapshot("first")
        yield f"{name}/first", read(table)
        take_step(table, optimizer, KEYS[26:36])
        table.erase(flow.tensor(KEYS[:4]))
        table.save_snapshot("second")
        flow.save({"table": table.state_dict(), **plain_values()}, folder / f"{name}-checkpoint")
        yield f"{name}/second", read(table)
        yield f"{name}/rows", table.num_rows()
        take_step(table, optimizer, KEYS)
        yield f"{name}/next", read(table)


def plain_values():
    values = flow.arange(6.0).reshape(2, 3)
    return {
        "tensors": [values, values.bfloat16(), values.long()],
        "others": (np.arange(3, dtype=np.int16), np.float32(0.5), float("inf"), None, "é", flow.int8, values.shape),
    }


def write_log(path, seed):
    random = np.random.default_rng(seed)
    users, items, tags = random.integers(0, 30 + 10 * seed, (3, 192))
    rows = zip((users + items) % 3 == 0, random.random(192), users, items, tags, strict=True)
    lines = (f"{int(click)},{price:.2f},u{user},{item},t{tag % 5}|t{tag}\n" for click, price, user, item, tag in rows)
    path.write_text("label,price,user,item,tags\n" + "".join(lines))


def columns(path):
    names, *rows = (line.split(",") for line in path.read_text().splitlines())
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def write_runs(folder):
    def save_and_keep(trainer, save=Trainer._save_checkpoint):
        save(trainer)
        shutil.copytree(folder / "monday", folder / "unfinished")

    for seed, day in enumerate(("monday", "tuesday")):
        write_log(folder / f"{day}.csv", seed)
    with mock.patch.object(Trainer, "_save_checkpoint", save_and_keep):
        train.fit(folder / "monday.csv", folder / "monday", checkpoint_every=4, **TRAINING)
    train.fit(folder / "tuesday.csv", folder / "tuesday", init_from=folder / "monday", max_rows=90, **TRAINING)
    for line in (
        "export monday --out monday.parquet",
        "export monday --out monday.safetensors",
        "export monday --out lmdb --format lmdb",
        "export monday --out serving --format serving",
        "export monday --out int8 --format serving --int8",
        "export tuesday --out lmdb-delta --since lmdb",
        "export tuesday --out serving-delta --since serving",
        "export monday --out applied --format serving",
        "table apply applied serving-delta",
        "table reshard adam --snapshot second --shards 3 --out shards",
    ):
        subprocess.run([sys.executable, "-m", "one_embedding", *line.split()], check=True, cwd=folder)
    for name in ("monday", "tuesday", "int8"):
        yield name, flow.load_model(folder / name).predict(columns(folder / "tuesday.csv"))


def write_changing_runs(folder):
    """A run that gained a column, and a stream that published."""
    train.fit(folder / "monday.csv", folder / "narrower", ignore="item", **TRAINING)
    train.fit(folder / "tuesday.csv", folder / "wider", init_from=folder / "narrower", add_columns="item", epochs=1)
    subprocess.run(
        [sys.executable, "-m", "one_embedding", *STREAMING.split()],
        input=(folder / "monday.csv").read_bytes(), check=True, cwd=folder,
    )  # fmt: skip
    for name in ("wider", "stream", "published"):
        yield name, flow.load_model(folder / name).predict(columns(folder / "tuesday.csv"))
    shutil.rmtree(folder / "narrower")


def write_tools_files(folder):
    """A search, a run that followed a folder, and a graph for other languages."""
    train.tune(folder / "monday.csv", folder / "tuned", trials=2, **TUNING)
    (folder / "logs").mkdir()
    shutil.copy(folder / "monday.csv", folder / "logs")
    with training(folder / "logs", folder / "followed", *FOLLOWING) as trainer:
        trainer.wait_for(lambda: trainer.rows_trained() == 192)
        trainer.stop()
    export = "export monday --out onnx --format onnx"
    subprocess.run([sys.executable, "-m", "one_embedding", *export.split()], check=True, cwd=folder)
    for name in ("followed.log", "followed/covered.txt"):  # which name this machine's paths
        (folder / name).unlink()


def recommendations(path):
    """Return the items and scores for a known user, a history, a user who has only columns, and a stranger."""
    model = flow.load_model(path)
    return np.array([model.recommend(3), model.recommend(history=[5, 9]), model.recommend(99), model.recommend()])


def write_retrieval_runs(folder):
    users = {"user": [*range(20), 99], "age": [n % 3 for n in range(21)]}
    for name in RETRIEVERS:
        options = {
            "model": name,
            "dim": 4,
            "history_length": 5,
            "epochs": 1,
            "hidden": None if name == "sasrec" else [4],
        }
        train.fit(
            synthetic_events(20, 30, 0), folder / name, items=synthetic_items(32), users=users, **EVENTS, **options
        )
        yield name, recommendations(folder / name)
    export = "export sasrec --out sasrec-serving --format serving"
    subprocess.run([sys.executable, "-m", "one_embedding", *export.split()], check=True, cwd=folder)


def model_output(name):
    """A run stores only weights, so each model's weights must keep their names, shapes and meaning."""

    def wave(*shape, phase=0):
        return flow.tensor(np.sin(phase + np.arange(np.prod(shape)) ** 2).reshape(shape), dtype=flow.float32)

    model = MODELS[name](train.Shape(2, 3, 4, 1 + (name == "mmoe"), int(name == "din"))).eval()
    shapes = sorted((key, tuple(value.shape)) for key, value in model.state_dict().items())
    model.load_state_dict({key: wave(*shape, phase=n) / shape[-1] ** 0.5 for n, (key, shape) in enumerate(shapes)})
    histories = (train.History(wave(5, 2, 4), flow.ones(5, 2), wave(5, 4)),) * (name == "din")
    with flow.no_grad():
        return repr(shapes), model(train.Features(wave(5, 2), wave(5, 3, 4), wave(5, 3), histories)).numpy()


def main(target):
    target.mkdir()
    os.chdir(target)
    folder = Path()  # a table's state dict records its path as it was given
    expected = dict([*(pair for name in TABLES for pair in write_table(folder, name)), *write_runs(folder)])
    expected |= dict([*write_retrieval_runs(folder), *write_changing_runs(folder)])
    write_tools_files(folder)
    for name in MODELS:
        expected[f"model/{name}/shapes"], expected[f"model/{name}/logits"] = model_output(name)
    np.savez_compressed(folder / "expected.npz", **expected)
    for pattern in ("writer.lock", "report.html", "metrics.jsonl"):
        for path in folder.rglob(pattern):
            path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
