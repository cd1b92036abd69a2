"""The errors of tables."""


class OptionError(ValueError, AssertionError):
    """A bad argument. It is an `AssertionError` too, because programs written for OneFlow catch that."""


class KeyTypeError(TypeError, OptionError):
    """Ids or values of the wrong dtype."""


class SnapshotNotFoundError(FileNotFoundError):
    """No snapshot has the given name."""


class TableLockedError(OSError):
    """Another writer has the table's path."""
