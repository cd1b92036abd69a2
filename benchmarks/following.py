"""A trainer that follows a folder, in a process of its own, for benchmarks, soaks and tests."""

import contextlib
import json
import signal
import subprocess
import sys

import pyarrow.csv
import pyarrow.parquet

from .commands import Running


def land(table, path):
    """Write a file as a careful writer does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"_{path.name}")
    (pyarrow.parquet.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv)(table, draft)
    draft.rename(path)


class Training(Running):
    def __init__(self, process, run, log):
        super().__init__(process, log)
        self.run = run

    def covered(self):
        with contextlib.suppress(FileNotFoundError):
            return (self.run / "covered.txt").read_text().splitlines()
        return []

    def rows_trained(self):
        """As the report last said."""
        with contextlib.suppress(FileNotFoundError):
            return json.loads((self.run / "metrics.jsonl").read_text().splitlines()[-1])["train_rows"]
        return 0

    def stop(self):
        """Return the results."""
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait() == 0, self.log
        return json.load(self.process.stdout)


@contextlib.contextmanager
def training(data, run, *flags, stdin=subprocess.DEVNULL):
    """The process is killed when the block ends, unless it has been stopped."""
    command = [sys.executable, "-m", "one_embedding", "train", data, "--out", run, "--resume", "--json", *flags]
    log = run.with_name(f"{run.name}.log")
    with (
        log.open("w") as errors,
        subprocess.Popen([*map(str, command)], stdin=stdin, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        try:
            yield Training(process, run, log)
        finally:
            process.kill()
