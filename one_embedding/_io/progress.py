"""How long jobs tell their caller what they are doing."""

from collections.abc import Iterable


class Progress:
    """Shows nothing. The command line has a subclass that draws a bar."""

    def start(self, title: str, total: float) -> None:
        """Begin a stage of `total` units, ending the one before."""

    def advance(self, amount: float, status: str = "") -> None:
        """Count units as done."""

    def show_status(self, status: str) -> None:
        """Say how far a job has come that has no total."""

    def note(self, message: str) -> None:
        """Say something that should stay on the screen."""

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.note(f"Warning: {warning}")

    def replace_by(self, message: str) -> None:
        """Leave a line on the screen in place of the stage's bar."""
