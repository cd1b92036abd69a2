"""A run's one checkpoint.

Weights blow up for a while before they stop being finite. A checkpoint from that time carries the last one from before
it, to which a run goes back when it is resumed with a lower rate.
"""

from typing import Any

from .._io.progress import Progress
from ..serialization.checkpoints import is_checkpoint, load_values, save
from ..transport.group import Group
from .run import CHECKPOINT, Run


class Checkpoint:
    def __init__(self, run: Run, group: Group) -> None:
        self._folder, self._rate, self._group = run.folder / CHECKPOINT, run.settings.lr, group

    def save(self, contents: dict[str, Any], is_diverging: bool) -> None:
        contents = {**contents, "lr": self._rate}
        if is_diverging:
            last = self._read()
            contents["before_diverging"] = None if last is None else last.get("before_diverging", last)
        save(contents, self._folder)

    def _read(self) -> dict[str, Any] | None:
        if not self._group.all_gather_object("looking for a checkpoint", is_checkpoint(self._folder))[0]:
            return None
        return load_values(self._folder, "cpu", self._group, reader=0)

    def to_resume(self, progress: Progress) -> dict[str, Any] | None:
        """Return the contents to go on from, or None to start from the beginning."""
        contents = self._read()
        if contents is not None and "before_diverging" in contents and self._rate < contents["lr"]:
            progress.note(f"The model was diverging by step {contents['standing']['step']}. Going back before that.")
            return contents["before_diverging"]
        return contents
