"""What the caller of `export` asks for."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ExportRequest:
    source: Path  # a table's path, or a run
    out: Path
    format: str | None = None  # by default, one that suits `since`, or else the suffix of `out`
    snapshot: str | None = None  # by default, the one saved last
    overwrite: bool = False
    dim: int | None = None  # the width of the weights, where the snapshot does not record it

    # A format takes these only if its entry lists them in `options`. Any other format refuses them.
    since: str | None = None  # write a delta against this snapshot, export or run
    int8: bool = False
    shards: int = 1

    # Only OneFlow's format reads these. The others ignore them.
    weights_only: bool = False
    block_size: int = 4096
