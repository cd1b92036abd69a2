"""Kill or fail each command that writes a run or an export at each of its file operations, and then repeat it.

After the fault the old result or the new one must be whole. After the repeat the new one must be, with nothing left
over, and the user's own files must be there throughout.
"""

import argparse
import contextlib
import errno
import functools
import io
import multiprocessing
import os
import re
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import lmdb
import numpy as np

import one_embedding as flow
from one_embedding import cli
from one_embedding._io.locks import LOCK_NAME
from one_embedding.store.snapshots import discovery

_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.truncate", "fcntl.flock")
_TRAIN = "--model lr --epochs 1 --valid 0 --batch-size 32 --lr 0.1 --checkpoint-every 3"
_EVENTS = "--user user --item item --dim 4 --history-length 4 --negatives 8 --epochs 1 --valid 0"
_REQUEST = {"item": [f"i{number}" for number in range(2000)]}
_COUNT_FILE, _COPY, _UNFINISHED = "operations", "copy.mdb", "unfinished"


class Scenario(NamedTuple):
    before: str | None  # the prepared file or folder that `out` starts as
    command: str
    has_hard_links: bool = True


SCENARIOS = {
    "train": Scenario(None, f"train ../new.csv --out out {_TRAIN} --eval ../old.csv"),
    "train --resume": Scenario("interrupted", f"train ../old.csv --out out {_TRAIN} --resume"),
    "train --overwrite": Scenario("run", f"train ../new.csv --out out {_TRAIN} --overwrite"),
    "train --overwrite, interrupted": Scenario("interrupted", f"train ../new.csv --out out {_TRAIN} --overwrite"),
    "train --overwrite --resume, no links": Scenario(
        "run", f"train ../new.csv --out out {_TRAIN} --overwrite --resume --store cached_ssd", has_hard_links=False
    ),
    "train --init-from": Scenario("empty", "train ../new.csv --out out --init-from ../run --resume"),
    "train --publish": Scenario("serving", "train ../new.csv --out run --init-from ../run --resume --publish out"),
    "train a recommender --overwrite": Scenario("shop", f"train ../new-events.csv --out out {_EVENTS} --overwrite"),
    "export parquet": Scenario("rows.parquet", "export ../next --out out --format parquet --overwrite"),
    "export oneflow": Scenario("oneflow", "export ../next --out out --format oneflow --overwrite"),
    "export lmdb": Scenario(None, "export ../next --out out --format lmdb"),
    "export lmdb --overwrite": Scenario("lmdb", "export ../next --out out --format lmdb --overwrite"),
    "export serving": Scenario("empty", "export ../next --out out --format serving"),
    "export serving --overwrite": Scenario("serving", "export ../next --out out --format serving --overwrite"),
    "export a recommender --overwrite": Scenario(
        "shop-serving", "export ../next-shop --out out --format serving --overwrite"
    ),
    "export onnx --overwrite": Scenario("onnx", "export ../next --out out --format onnx --overwrite"),
    "export --since": Scenario(None, "export ../next --out out --since ../serving"),
    "apply lmdb, no links": Scenario("lmdb", "table apply out ../lmdb-delta", has_hard_links=False),
    "apply serving": Scenario("serving", "table apply out ../serving-delta"),
    "apply to a recommender": Scenario("shop-serving", "table apply out ../shop-delta"),
    "apply serving, as an overlay": Scenario("large-serving", "table apply out ../large-delta"),
}


def run_command(line: str) -> str | None:
    """Run a command in this process, and return its error, if any."""
    sys.argv = ["one-embedding", *line.split()]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            cli.execute()
        except SystemExit as stop:
            return str(stop.code) if stop.code else None


def watch_file_operations(on_operation: Callable[[], None], has_hard_links: bool) -> None:
    def audit(event: str, arguments: tuple) -> None:
        if event == "os.link" and not has_hard_links:
            raise PermissionError(errno.EPERM, "Operation not permitted")
        if event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            on_operation()

    def watched(function: Callable) -> Callable:
        return lambda *arguments: (on_operation(), function(*arguments))[1]

    os.pwrite, os.fsync = watched(os.pwrite), watched(os.fsync)
    sys.addaudithook(audit)


def run_with_fault(scenario: Scenario, fault: str | None = None, at: int = 0) -> tuple[int, str]:
    """Run the command in a child, with a "kill" or an "error" at one operation. Return their number, and its error."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == -signal.SIGKILL and fault == "kill":
            return at, "killed"
        assert status == 0, f"the command crashed with status {status}"
        count, _, error = Path(_COUNT_FILE).read_text().partition("\n")
        return int(count), error
    count = 0

    def on_operation() -> None:
        nonlocal count
        count += 1
        if count == at and fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if count == at and fault == "error":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    try:
        with open(_COUNT_FILE, "w") as report:
            watch_file_operations(on_operation, scenario.has_hard_links)
            error = run_command(scenario.command)
            report.write(f"{count}\n{error or ''}")
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def rows_of(source) -> dict[int, bytes]:
    return {int(key): row.tobytes() for rows in source.scan() for key, row in zip(rows.keys, rows.values, strict=True)}


def answers_of(out: Path, is_recommender: bool) -> object:
    model = flow.load_model(out)
    return list(model.recommend("u1")) if is_recommender else model.predict(_REQUEST).tobytes()


def observe(out: Path) -> object:
    """Return what readers get from `out`, or raise if that is not whole."""
    if not out.exists() or out.is_file():
        return out.read_bytes() if out.exists() else None
    if (out / "model.onnx").exists():
        return {path.name: path.read_bytes() for path in out.iterdir()}
    error, is_recommender = run_command(f"table verify {out}"), any(out.rglob("*.arrow"))
    if error and "has not finished" in error:
        if not (out / "checkpoint/checkpoint.json").exists():
            return None
        state = flow.load(out / "checkpoint")
        return (
            _UNFINISHED,
            state["standing"]["step"],
            rows_of(state["current"]["table"]["OneEmbeddingSnapshot"].snapshot),
        )
    if error and "holds no snapshot" in error and not (out / "data.mdb").exists():
        return None
    assert error is None, error
    if (out / "run.json").exists():
        return answers_of(out, is_recommender)
    if not (out / "data.mdb").exists():
        return rows_of(discovery.open_any_format(out, None))
    copy = shutil.copy(out / "data.mdb", _COPY)  # LMDB opens a file once in a process
    with lmdb.open(copy, subdir=False, readonly=True, lock=False) as database, database.begin() as transaction:
        seen_by_others = dict(transaction.cursor())
    try:
        ours = flow.open_table(out).lookup(flow.hash_keys("item", _REQUEST["item"]))[0].tobytes()
    except ValueError:  # a delta
        return seen_by_others
    return seen_by_others, ours, any(out.glob("dense-*")) and answers_of(out, is_recommender)


def listing() -> list[str]:
    """Return the names in the case's folder, without the ids and numbers that differ from one save to the next."""
    paths = (str(path) for path in Path().rglob("*") if path.name not in (_COUNT_FILE, _COPY, LOCK_NAME))
    return sorted(re.sub(r"[0-9a-f]{32}|(?<=final/)\d+", "N", path) for path in paths)


def write_log(name: str, rows: int, items: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    lines = (f"{label},i{item}\n" for label, item in random.integers(0, [2, items], (rows, 2)))
    Path(name).write_text("label,item\n" + "".join(lines))


def write_events(name: str, seed: int) -> None:
    pairs = np.random.default_rng(seed).integers(0, [10, 30], (60, 2))
    Path(name).write_text("user,item\n" + "".join(f"u{user},i{item}\n" for user, item in pairs))


def prepare() -> None:
    write_events("old-events.csv", 0), write_events("new-events.csv", 1)
    write_log("old.csv", 224, 40, 0), write_log("new.csv", 128, 50, 1), write_log("large.csv", 16000, 8000, 2)
    for line in (
        f"train old.csv --out run {_TRAIN} --eval old.csv",
        "train new.csv --out next --init-from run",
        "train new.csv --out on-disk --init-from run --store cached_ssd",
        "train large.csv --out large --model lr --epochs 1",
        "train new.csv --out large-next --init-from large",
        "export run --out rows.parquet",
        *(f"export run --out {kind} --format {kind}" for kind in ("oneflow", "lmdb", "serving", "onnx")),
        *(f"export next --out {kind}-delta --since {kind}" for kind in ("lmdb", "serving")),
        "export large --out large-serving --format serving",
        "export large-next --out large-delta --since large-serving",
        f"train old-events.csv --out shop {_EVENTS}",
        "train new-events.csv --out next-shop --init-from shop",
        "export shop --out shop-serving --format serving",
        "export next-shop --out shop-delta --since shop-serving",
    ):
        assert (error := run_command(line)) is None, error
    Path("empty").mkdir()
    first_run, at = Scenario(None, f"train old.csv --out interrupted {_TRAIN}"), 0
    while not Path("interrupted/checkpoint/checkpoint.json").exists():
        shutil.rmtree("interrupted", ignore_errors=True)
        run_with_fault(first_run, "kill", at := at + 10)


@contextlib.contextmanager
def new_case(scenario: Scenario):
    """Work in a new folder, and yield the user's own files there, which must outlast the block."""
    with tempfile.TemporaryDirectory(dir=".") as folder, contextlib.chdir(folder):
        own = [Path("out.txt")]
        if scenario.before is not None:
            before = Path("..", scenario.before)
            (shutil.copytree if before.is_dir() else shutil.copy)(before, "out")
        if Path("out/run.json").exists():
            own += [Path("out", part, "notes.txt") for part in ("", "live", "dense", "tables/ids", "checkpoint")]
        elif Path("out/export.json").exists():
            own += [Path("out/notes.txt"), Path("out/data-backup.mdb")]
        for path in own:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("mine")
        yield
        assert all(path.read_text() == "mine" for path in own)


def repeat(scenario: Scenario) -> None:
    error = run_with_fault(scenario)[1]
    if "Go on with --resume" in error:
        error = run_with_fault(scenario._replace(command=f"{scenario.command} --resume"))[1]
    assert not error or "Choose another --out" in error or "already" in error, error


def is_further_on(found: object, old: object, scenario: Scenario) -> bool:
    """A run that is trained in `out` itself passes through checkpoints, each later than the last."""
    if "--overwrite" in scenario.command or not (isinstance(found, tuple) and found[0] == _UNFINISHED):
        return False
    return old is None or found[1] > old[1]


def check(name: str, every: int) -> tuple[int, int]:
    """Return the number of faults that were tried, and of those that did harm."""
    scenario, out = SCENARIOS[name], Path("out")
    with new_case(scenario):
        old = observe(out)
        operations, error = run_with_fault(scenario)
        new, names = observe(out), listing()
        assert not error and new not in (None, old), error
    assert ("overlay" in name) == ("out/data-N.mdb" in names)
    cases = [(fault, at) for fault in ("kill", "error") for at in range(1, operations + 1)][every // 2 :: every]
    failures = 0
    for fault, at in cases:
        try:
            with new_case(scenario):
                error = run_with_fault(scenario, fault, at)[1]
                found = observe(out)
                assert found == new or (error and (found == old or is_further_on(found, old, scenario))), error
                repeat(scenario)
                assert observe(out) == new
                if error:  # otherwise the fault met a clean-up, which is not worth failing a command for
                    assert listing() == names, set(listing()) ^ set(names)
        except Exception:
            print(f"{name}, {fault} at operation {at} of {operations}:", traceback.format_exc(), file=sys.stderr)
            failures += 1
    return len(cases), failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="try only one fault in so many")
    parser.add_argument("--only", default="", help="only the scenarios whose names begin with this")
    options, total, harmful = parser.parse_args(), 0, 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        prepare()
        names = [name for name in SCENARIOS if name.startswith(options.only)]
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
            results = pool.map(functools.partial(check, every=options.every), names)
            for name, (count, failures) in zip(names, results, strict=True):
                total, harmful = total + count, harmful + failures
                print(f"{name}: {count} faults", flush=True)
    print(f"Of {total} faults, {harmful} did harm.")
    sys.exit(harmful > 0)


if __name__ == "__main__":
    main()
