"""The errors of stored files."""

import errno

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_disk_full(error: OSError) -> bool:
    return error.errno in DISK_FULL


class DamagedFileError(OSError):
    """A stored file is not what was written, or a part of it is gone."""


class NewerFormatError(OSError):
    """A file was written by a later release."""
