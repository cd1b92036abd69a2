"""The errors of tables and their files."""

import errno

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_disk_full(error: OSError) -> bool:
    return error.errno in DISK_FULL


class OptionError(ValueError, AssertionError):
    """A bad argument. It is an `AssertionError` too, because programs written for OneFlow catch that."""


class KeyTypeError(TypeError, OptionError):
    """Ids or values of the wrong dtype."""


class SnapshotNotFoundError(FileNotFoundError):
    """No snapshot has the given name."""


class DamagedFileError(OSError):
    """A stored file is not what was written, or a part of it is gone."""


class NewerFormatError(OSError):
    """A file was written by a later release."""


class TableLockedError(OSError):
    """Another writer has the table's path."""
