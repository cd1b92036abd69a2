"""Mixed precision, as a Graph sets it for its thread: the type that products run in, and the loss scale."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from . import dtypes

if TYPE_CHECKING:
    from .._tensor import Tensor


class _Precision(threading.local):
    product_type: dtypes.dtype | None = None
    loss_scale: Tensor | None = None


precision = _Precision()


@contextlib.contextmanager
def mixed_precision(product_type: dtypes.dtype | None, loss_scale: Tensor | None = None) -> Iterator[None]:
    outer = precision.product_type, precision.loss_scale
    precision.product_type, precision.loss_scale = product_type, loss_scale
    try:
        yield
    finally:
        precision.product_type, precision.loss_scale = outer
