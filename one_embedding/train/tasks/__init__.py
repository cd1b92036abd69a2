"""The registry of the tasks that predict labels. A task owns its targets, loss, metrics and predictions."""

from typing import Any

from .ranking import RankingTask
from .task import Task

TASKS: list[type[Task]] = [RankingTask]  # the first that suits a run's settings is its task


def task_for(settings: Any) -> type[Task]:
    return next(task for task in TASKS if task.suits(settings))
