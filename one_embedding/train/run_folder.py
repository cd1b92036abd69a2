"""A run folder's whole life, as one transaction under one lock.

    <out>/run.json, dense/, tables/, report.html, metrics.jsonl        the run
          checkpoint/                                                  while it has not finished
          best.toml, .search/                                          from `tune`: its choice, and its trials
          covered.txt                                                  from --follow: the files that may be deleted
          .attempt-<n>/      a run that is to replace it: its run.json, checkpoint and working table
          .run.next/         such a run's finished model, on its way into <out>

A folder's state follows from its files alone, so a kill at any moment leaves one of these:

    vacant       no run.json, or one with neither results nor a checkpoint. Training starts in <out>.
    interrupted  a checkpoint, and no results. `--resume` goes on in <out>, and `--overwrite` starts an attempt.
    finished     run.json has results. `--overwrite` starts an attempt, or with `--resume` goes on with one.
    replaced     `.run.next` has a run.json. Readers use that run, and the next writer copies it into <out>.

Invariants:
1. All is decided, written and removed under the folder's lock.
2. A model is committed by writing a run.json with results, after its other files. Nothing that follows can undo that.
3. A finished model, or a checkpoint, is removed only after a later model has been committed.
4. Only files that a run wrote are removed, and <out> itself is never renamed, since it may be a mount point.
5. Under several ranks, the first one holds the lock and does this work. The others write only their shards.
"""

import contextlib
import dataclasses
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from .._io.attachments import Attachments
from .._io.files import children, make_folder, remove_drafts, replace_file, sync
from .._io.locks import locked
from .._io.staging import is_vacant
from ..export.runs import INCOMING_RUN, RUN_INDEX, RUN_RATES, RUN_TABLE
from ..serialization import checkpoints
from ..store.snapshots import catalog
from ..store.snapshots.paths import shard_name
from ..store.snapshots.workspace import Workspace, remove_unused_shards
from ..transport.group import Group
from . import report
from .run import ATTACHMENTS, CHECKPOINT, DENSE, SNAPSHOT, FinishedRun, Run, is_run

_ATTEMPT = re.compile(r"\.attempt-(\d+)")
SEARCH, BEST_OPTIONS, COVERED = ".search", "best.toml", "covered.txt"
_REPORTS = (report.LINES, report.PAGE)


def _has_checkpoint(folder: Path) -> bool:
    return is_run(folder) and checkpoints.is_checkpoint(folder / CHECKPOINT)


def _is_finished(folder: Path) -> bool:
    return is_run(folder) and Run.read(folder).results is not None


def _store_attachments(folder: Path, attachments: Attachments) -> None:
    """Leave these, and no others."""
    for name, path in ATTACHMENTS.items():
        if name in attachments:
            replace_file(folder / path, attachments[name])
        else:
            (folder / path).unlink(missing_ok=True)


class RunFolder:
    def __init__(self, out: Path, overwrite: bool, resume: bool, group: Group) -> None:
        self._out = out.resolve() if out.is_symlink() else out
        self._overwrite, self._resume, self._group = overwrite, resume, group

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the lock, or raise if the folder is busy, or holds what this command may not touch."""
        with contextlib.ExitStack() as stack:
            self._group.on_one_rank("claiming the run", lambda: self._claim(stack))
            yield
            self._group.all_gather_object(
                "leaving the run", None
            )  # every rank has closed its table before the first one tidies up

    def _claim(self, stack: contextlib.ExitStack) -> None:
        out, not_a_run = self._out, FileExistsError(f"{self._out} exists and is not a run. Choose another --out.")
        if out.exists() and not out.is_dir():
            raise not_a_run
        stack.enter_context(locked(out, f"{out} is being trained by another command."))
        remove_drafts(out / RUN_INDEX)
        if not is_run(out) and not is_vacant(out, SEARCH):
            raise not_a_run
        if not is_run(out) and (out / SEARCH).exists() and not self._overwrite:
            raise FileExistsError(f"{out} holds a search. Go on with `tune`, or replace it with --overwrite.")
        self._install_replacement()
        self._remove_leftovers()
        if self._holds_work() and not (self._overwrite or self._resume):
            mend = "Choose another --out" if _is_finished(out) else "Go on with --resume"
            raise FileExistsError(f"{out} already holds a run. {mend}, or replace it with --overwrite.")
        stack.callback(self._remove_leftovers_quietly)

    def check_tunable(self, has_search: bool) -> None:
        """Raise now, and not after the trials, if their best may not be stored here."""
        with RunFolder(self._out, True, False, self._group).claimed():
            may_go_on = has_search and (self._resume or not _is_finished(self._out))
            if self._holds_work() and not (self._overwrite or may_go_on):
                mend = "Add trials with --resume" if has_search else "Choose another --out"
                raise FileExistsError(f"{self._out} already holds a run. {mend}, or replace it with --overwrite.")

    def record_search(self, options: str | None) -> None:
        """Store the options that a search chose. None says that no search led to this run, so any is out of date."""

        def record() -> None:
            if options is not None:
                replace_file(self._out / BEST_OPTIONS, options.encode())
            elif (self._out / SEARCH).exists():
                (self._out / BEST_OPTIONS).unlink(missing_ok=True)
                shutil.rmtree(self._out / SEARCH)

        self._group.on_one_rank("recording the search", record)

    def _holds_work(self) -> bool:
        return _is_finished(self._out) or _has_checkpoint(self._out)

    def runs_to_resume(self) -> list[Run]:
        """Return the stored runs that this command may go on with, the latest first."""
        return self._group.on_one_rank("reading the run", self._runs_to_resume)

    def _runs_to_resume(self) -> list[Run]:
        if not (self._resume and self._holds_work()):
            return []
        if not self._overwrite:
            return [Run.read(self._out)]
        self._take_in_outside_attempt()
        return [Run.read(folder) for folder in [*reversed(self._attempts()), self._out]]

    def begin(self, planned: Run, is_resumed: bool) -> Run:
        """Return the run to train, in the folder to train it in. If it has results, there is nothing left to train."""
        run = self._group.on_one_rank("beginning the run", lambda: self._begin(planned, is_resumed))
        with self._group.together("finding the run"):
            if not is_run(run.folder):
                raise FileNotFoundError(f"Not every rank can see {run.folder}. Put --out on a shared file system.")
        return run

    def _begin(self, run: Run, is_resumed: bool) -> Run:
        if not is_resumed:
            run = dataclasses.replace(run, folder=self._new_attempt() if self._holds_work() else self._out)
            make_folder(run.folder)
        if run.results is None:
            run.write()
        return run

    def begin_stream(self, planned: Run, is_resumed: bool) -> Run:
        """A stream commits again and again, each time as a replacement. So it always trains in an attempt's folder."""
        if not is_run(self._out):
            dataclasses.replace(planned, folder=self._out, results=None).write()  # shows whose folder this is
        if not is_resumed and Run.read(self._out).is_stream:
            (self._out / COVERED).unlink(missing_ok=True)
        run = dataclasses.replace(planned, folder=self._new_attempt())
        make_folder(run.folder)
        return run

    def record_covered(self, paths: list[str]) -> None:
        remove_drafts(self._out / COVERED)
        replace_file(self._out / COVERED, "".join(f"{path}\n" for path in paths).encode(errors="surrogateescape"))

    def _attempts(self) -> list[Path]:
        """Return the attempts' folders, oldest first."""
        matches = filter(None, (_ATTEMPT.fullmatch(child.name) for child in children(self._out)))
        return [self._out / match[0] for match in sorted(matches, key=lambda match: int(match[1]))]

    def _new_attempt(self) -> Path:
        numbers = [int(folder.name.rpartition("-")[2]) for folder in self._attempts()]
        return self._out / f".attempt-{max(numbers, default=0) + 1}"

    def _take_in_outside_attempt(self) -> None:
        """Runs of format version 1 kept an attempt beside their folder."""
        out = self._out.resolve()
        outside = out.parent / f".{out.name}.next"
        if _has_checkpoint(outside) and not _is_finished(outside):
            os.replace(outside, self._new_attempt())

    def commit(self, finished: FinishedRun, records: list[report.Record]) -> Run:
        """Store the model of a run that has its results, and return that run as it then is in <out>."""
        run = finished.run
        target = self._out if run.folder == self._out else self._out / INCOMING_RUN
        for path, snapshot in finished.tables.items():
            catalog.commit_under(target / path, SNAPSHOT, snapshot)
        checkpoints.save(finished.dense, target / DENSE, global_dst_rank=0)

        def finish() -> None:
            if not run.is_stream and _is_finished(self._out) and Run.read(self._out).is_stream:
                (self._out / COVERED).unlink(missing_ok=True)
            _store_attachments(target, finished.attachments)
            self._write_results(dataclasses.replace(run, folder=target), records)
            self._install_replacement()
            checkpoints.remove(self._out / CHECKPOINT)

        self._group.on_one_rank("committing the run", finish)
        return dataclasses.replace(run, folder=self._out)

    def update_results(self, run: Run, records: list[report.Record]) -> None:
        """Store new results for the finished run. Its model stays as it is."""
        self._group.on_one_rank("recording the evaluation", lambda: self._write_results(run, records))

    @staticmethod
    def _write_results(run: Run, records: list[report.Record]) -> None:
        report.write(run, records)
        run.write()

    def _install_replacement(self) -> None:
        """Copy a committed replacement into <out>, by hard links where it can. Repeating this does no harm."""
        out, incoming = self._out, self._out / INCOMING_RUN
        if not is_run(incoming):
            return
        new = FinishedRun.open(incoming)
        with contextlib.ExitStack() as locks:
            for path, snapshot in new.tables.items():
                for rank in range(count := len(snapshot.shards)):
                    locks.enter_context(contextlib.closing(Workspace(out / path / shard_name(rank, count))))
                catalog.commit_under(out / path, SNAPSHOT, snapshot)
        if new.totals is None:
            catalog.delete(out / RUN_RATES, SNAPSHOT)
        checkpoints.save(new.dense, out / DENSE)
        _store_attachments(out, new.attachments)
        for name in (*_REPORTS, RUN_INDEX):
            replace_file(out / name, (incoming / name).read_bytes())
        for folder in [*self._attempts(), incoming]:  # without its run.json, a folder is only a leftover
            (folder / RUN_INDEX).unlink(missing_ok=True)
            sync(folder)

    def _remove_leftovers(self) -> None:
        """Remove all that is neither a committed model nor a checkpoint to go on from."""
        out = self._out
        if not is_run(out) or is_run(out / INCOMING_RUN):
            return
        for folder in [*self._attempts(), out / INCOMING_RUN]:
            if folder.exists() and not _has_checkpoint(folder):
                shutil.rmtree(folder)
        for name in (*_REPORTS, RUN_INDEX, *map(str, ATTACHMENTS.values())):
            remove_drafts(out / name)
        is_finished = _is_finished(out)
        if not is_finished:
            catalog.delete(out / RUN_TABLE, SNAPSHOT)
            catalog.delete(out / RUN_RATES, SNAPSHOT)
            checkpoints.remove(out / DENSE)
            _store_attachments(out, {})
            for name in _REPORTS:
                (out / name).unlink(missing_ok=True)
        if is_finished or not _has_checkpoint(out):
            checkpoints.remove(out / CHECKPOINT)
        remove_unused_shards(out / RUN_TABLE)
        remove_unused_shards(out / RUN_RATES)
        with contextlib.suppress(OSError):  # it is in use
            (out / RUN_TABLE).parent.rmdir()
        # Beside the user's own files it stays, to show that this is a run's folder.
        if not is_finished and is_vacant(out, RUN_INDEX, SEARCH):
            (out / RUN_INDEX).unlink()

    def _remove_leftovers_quietly(self) -> None:
        with contextlib.suppress(OSError):  # the next command tries again
            self._remove_leftovers()
