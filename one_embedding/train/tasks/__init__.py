"""The registry of tasks. A task owns its targets, loss, metrics and predictions."""

from typing import Any

from .click import ClickTask
from .task import Task

TASKS: list[type[Task]] = [ClickTask]  # the first that suits a run's settings is its task


def task_for(settings: Any) -> Task:
    return next(task(settings) for task in TASKS if task.suits(settings))
