"""How tensors are shown."""

import sys
from typing import Any

import numpy as np

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "max_line_width": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "max_line_width": 80},
    "full": {"precision": 4, "threshold": sys.maxsize, "edgeitems": 3, "max_line_width": 80},
}
_options: dict[str, Any] = {**_PROFILES["default"], "sci_mode": None}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set the digits shown, the size past which only `edgeitems` at each end are, and whether exponents are used.

    `profile` is "default", "short" or "full", and the other options override it.
    """
    if profile not in (None, *_PROFILES):
        raise ValueError(f"set_printoptions: profile must be one of {', '.join(_PROFILES)}, but got {profile!r}.")
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "max_line_width": linewidth}
    _options.update(_PROFILES.get(profile or "", {}), sci_mode=sci_mode)
    _options.update({name: value for name, value in given.items() if value is not None})


def values_as_text(values: np.ndarray) -> str:
    options = dict(_options)
    if (sci_mode := options.pop("sci_mode")) is not None:
        options["formatter"] = {"float_kind": f"{{:.{options['precision']}{'e' if sci_mode else 'f'}}}".format}
    return np.array2string(values, separator=", ", prefix="tensor(", **options)
