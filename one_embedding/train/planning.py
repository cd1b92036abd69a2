"""Planning a run: what all tasks share."""

from .._io.progress import Progress
from .._options import changes
from ..data.chunks import folded
from ..data.sources import Input
from . import ranking_plan
from .column_changes import roles_after
from .models import RETRIEVERS
from .plans import Files, Job, Plan, reading_and_loss_changes, snapshot_id
from .retrieval import plan as retrieval_plan
from .run import FinishedRun, Run


def plan(job: Job, stored_runs: list[Run], progress: Progress) -> Plan:
    """Go on with the first of the stored runs that fits the command, or else plan a new one."""
    files = Files.of(job)
    earlier = None if job.control.init_from is None else FinishedRun.open(job.control.init_from)
    planner = retrieval_plan if is_retrieval_job(job, earlier) else ranking_plan
    for stored in stored_runs:
        in_order = files._replace(data=_in_stored_order(files.data, stored))
        planned = _differences(job, in_order, earlier, stored) or planner.resumed(job, in_order, earlier, stored)
        if isinstance(planned, Plan):
            break
        if not job.control.overwrite:
            raise ValueError(f"Cannot resume {stored.folder}: {planned}. Start afresh with --overwrite.")
    else:
        planned = planner.new(job, files, earlier)
    progress.note("\n".join([planned.describe(), *(f"Warning: {warning}" for warning in planned.warnings)]))
    if earlier is not None and (differences := changes(earlier.run.settings, planned.run.settings)):
        progress.note(f"Settings are those of {job.control.init_from}, except that {'; '.join(differences)}.")
    return planned


def is_retrieval_job(job: Job, earlier: FinishedRun | None) -> bool:
    """Refuse the options of the other task."""
    model = job.given.get("model") if earlier is None else earlier.run.settings.model
    is_retrieval = bool(job.roles.user or job.roles.item) if model is None else model in RETRIEVERS
    if is_retrieval and job.own_loss is not None:
        raise ValueError("A model that recommends has its own loss, a sampled softmax. Leave `loss` out.")
    if is_retrieval and (wrong := job.options_only_for("ranking")):
        raise ValueError(f"{wrong[0]} is for models that predict labels, not for those that recommend. Leave it out.")
    if not is_retrieval and (wrong := job.options_only_for("retrieval")):
        raise ValueError(f"{wrong[0]} is for --model sasrec or two_tower, which need --user and --item.")
    return is_retrieval


def _in_stored_order(inputs: list[Input], stored: Run) -> list[Input]:
    """Before format version 3, numbers in names were sorted as text."""
    digests = [digest for _, digest in stored.data]
    if stored.version >= 3 or sorted(digests) != sorted(one.digest() for one in inputs):
        return inputs
    by_digest = {one.digest(): one for one in inputs}
    return [by_digest[digest] for digest in digests]


def _changed_files(kind: str, stored: list[list[str]], inputs: list[Input]) -> list[str]:
    if len(stored) != len(inputs):
        return [f"it had {len(stored)} {kind} file(s), not {len(inputs)}"]
    pairs = zip(stored, inputs, strict=True)
    return [f"the data in {one.name} has changed" for (_, digest), one in pairs if digest != one.digest()]


def _changed_columns(job: Job, earlier: Run) -> set[str]:
    return {*map(folded, [*earlier.schema.inputs, *job.control.add_columns])} - {*map(folded, job.control.drop_columns)}


def _differences(job: Job, files: Files, earlier: FinishedRun | None, stored: Run) -> str:
    """Return why this command cannot go on with a stored run, whatever its settings."""
    differences = _changed_files("data", stored.data, files.data)
    differences += _changed_files("validation", stored.valid_data, files.valid)
    differences += _changed_files("--items and --users", stored.description_data, [*files.items, *files.users])
    differences += changes(
        stored.roles, job.roles if earlier is None else roles_after(earlier.run.roles, job.roles, job.control)
    )
    if earlier is not None and _changed_columns(job, earlier.run) != {*map(folded, stored.schema.inputs)}:
        differences.append("it had other columns")
    differences += reading_and_loss_changes(job, stored)
    if stored.started_from != snapshot_id(earlier):
        differences.append("--init-from names another run")
    if job.control.overwrite and (job.network or job.own_loss) is not None and stored.results is not None:
        differences.append("its module's code may have changed")
    return "; ".join(differences)
