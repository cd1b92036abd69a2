"""Mixed precision, as a Graph or `autocast` sets it for its thread."""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..kernels import backend
from . import dtypes

if TYPE_CHECKING:
    from .._tensor import Tensor

_DEFAULT_OPERANDS = {"cpu": dtypes.bfloat16, "cuda": dtypes.float16}


class _Precision(threading.local):
    product_type: dtypes.dtype | None = None  # of a Graph's products, and of their results
    loss_scale: Tensor | None = None
    operand_types: dict[str, dtypes.dtype | None] = {}  # by device type. Results stay float32  # noqa: RUF012


precision = _Precision()


@contextlib.contextmanager
def mixed_precision(
    product_type: dtypes.dtype | None,
    loss_scale: Tensor | None = None,
    operand_types: dict[str, dtypes.dtype | None] | None = None,
) -> Iterator[None]:
    outer = precision.product_type, precision.loss_scale, precision.operand_types
    precision.product_type, precision.loss_scale = product_type, loss_scale
    precision.operand_types = operand_types or {}
    try:
        yield
    finally:
        precision.product_type, precision.loss_scale, precision.operand_types = outer


def why_not_narrow(device_type: str, dtype: dtypes.dtype) -> str | None:
    """Say why this device multiplies in float32 when it is asked for `dtype`, if it does."""
    if device_type == "cpu" and dtype is not dtypes.bfloat16:
        return "A CPU has no float16 products, so they run in float32. Ask for bfloat16."
    if device_type == "cpu" and not backend("cpu").has_bfloat16_products():
        return "This CPU has no bfloat16 instructions, so products run in float32."
    return None


@contextlib.contextmanager
def autocast(
    device_type: str, dtype: dtypes.dtype | None = None, enabled: bool = True, cache_enabled: bool | None = None
) -> Iterator[None]:
    """Round the operands of matrix products to 16 bits, inside a `with` block or a decorated function.

    `dtype` is by default bfloat16 on "cpu" and float16 on "cuda". Sums, results, weights and rows stay float32.
    """
    if device_type not in _DEFAULT_OPERANDS:
        raise ValueError(f"autocast: device_type must be 'cpu' or 'cuda', but got {device_type!r}.")
    dtype = dtype or _DEFAULT_OPERANDS[device_type]
    if enabled and dtype not in (dtypes.bfloat16, dtypes.float16):
        raise ValueError(f"autocast: dtype must be bfloat16 or float16, but got {dtype}.")
    if enabled and (reason := why_not_narrow(device_type, dtype)):
        warnings.warn(reason, stacklevel=3)
        enabled = False
    operand_types = {**precision.operand_types, device_type: dtype if enabled else None}
    with mixed_precision(precision.product_type, precision.loss_scale, operand_types):
        yield
