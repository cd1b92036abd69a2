"""How optimizers reach an embedding table: through its `shadow` parameter."""

from typing import Protocol

from ..kernels.arrays import Array


class TableRows(Protocol):
    """The part of the store's `Table` that code which holds only parameters may call."""

    gradient_scale: float  # for the sum over several ranks

    def expect_state(self, fields: tuple[str, ...]) -> None:
        """Learn which state fields the optimizer keeps."""

    def summed_gradient(self) -> Array | None:
        """Return the waiting gradient of this rank's keys, a row for each. Changing it in place changes the step."""

    def clear_gradient(self) -> None: ...

    def move_to(self, device: str) -> None:
        """Have the kernels of this device type serve the table."""
