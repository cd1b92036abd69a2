"""Whether a GPU may add numbers in an order that varies between runs."""

_enabled = False


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Make a GPU give the same bits on every run and store, at some cost in speed. A CPU always does."""
    global _enabled
    _enabled = bool(mode)


def are_deterministic_algorithms_enabled() -> bool:
    """Say whether deterministic mode is on."""
    return _enabled
