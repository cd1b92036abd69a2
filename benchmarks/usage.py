"""What a process holds in memory and on disk."""

import contextlib
import os
import re
from pathlib import Path


def status(field, process="self"):
    """Return one of the kernel's memory figures, such as `VmRSS`, in bytes."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024


def open_files(process):
    return len(os.listdir(f"/proc/{process}/fd"))


def disk_bytes(folder):
    """Count a file with several links once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # compaction runs meanwhile
                found = Path(parent, name).stat()
                sizes[found.st_ino] = found.st_size
    return sum(sizes.values())
