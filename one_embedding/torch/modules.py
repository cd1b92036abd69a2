"""PyTorch modules around ours. Tensors cross through DLPack, with no copy."""

import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import torch

from .._tensor import Tensor
from ..core import dtypes
from ..core.grad_mode import GradMode
from ..embedding import modules as own
from ..embedding.tables import Options
from ..ops.clipping import row_norm
from ..ops.creation import from_dlpack
from ..store.errors import KeyTypeError
from .state import TableState, source_of

_SAME_METHODS = (
    "close", "delete_snapshot", "evict", "list_snapshots", "load_snapshot", "num_rows", "save_snapshot", "stats",
    "storage_dim",
)  # fmt: skip


def _dtype(kind: Any) -> Any:
    return getattr(dtypes, str(kind).removeprefix("torch."), kind) if isinstance(kind, torch.dtype) else kind


def _ours(x: torch.Tensor | None) -> Any:
    if x is not None and not isinstance(x, torch.Tensor):
        raise KeyTypeError(f"Expected a PyTorch tensor, but got {type(x).__name__}.")
    return None if x is None else from_dlpack(x.detach())


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, module: "Embedding", call: Callable[[Any], Tensor], shadow: Any, weights: Any
    ) -> torch.Tensor:
        *_, shadow_needs_grad, weights_need_grad = ctx.needs_input_grad
        ctx.module, ctx.weights = module, _ours(None if weights is None else weights.float())
        if weights_need_grad:
            ctx.weights.requires_grad_()
        module._inner.shadow.requires_grad = shadow_needs_grad
        with GradMode(module._grad_was_enabled):
            ctx.rows = call(ctx.weights)
        return torch.from_dlpack(ctx.rows.detach())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        *_, shadow_needs_grad, weights_need_grad = ctx.needs_input_grad
        module, to_weights = ctx.module, None
        module._follow_shadow()
        ctx.rows.backward(_ours(gradient), retain_graph=True)
        if weights_need_grad:
            to_weights, ctx.weights.grad = torch.from_dlpack(ctx.weights.grad), None
        return None, None, torch.zeros_like(module.shadow) if shadow_needs_grad else None, to_weights


class Embedding(torch.nn.Module):
    """`one_embedding.Embedding` for PyTorch, with the same arguments and methods. Train it under `Optimizer`.

    The gradient of its one parameter, `shadow`, is the norm of the rows' gradient, and whatever scales or clears it
    does the same to them. So `zero_grad`, `clip_grad_norm_` and `GradScaler` reach the rows. Lookups give float32.
    """

    _inner_kind: ClassVar[type[own.Embedding]] = own.Embedding

    def __init__(
        self,
        name: str,
        embedding_dim: int | Sequence[int],
        dtype: torch.dtype,
        key_type: torch.dtype,
        tables: Sequence[Options] | None,
        store_options: Options,
        *args: Any,
        row_dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        kinds = _dtype(dtype), _dtype(key_type)
        self._inner = self._inner_kind(
            name, embedding_dim, *kinds, tables, store_options, *args, row_dtype=_dtype(row_dtype), **options
        )
        self.embedding_dim, self.num_tables = self._inner.embedding_dim, self._inner.num_tables
        self.shadow = torch.nn.Parameter(torch.zeros(1, dtype=torch.float32))
        show: Any = weakref.WeakMethod(self._show_norm)  # a cycle through the hook would never free the table
        self.shadow.register_post_accumulate_grad_hook(lambda shadow: show()(shadow))
        self._shown: torch.Tensor | None = None  # what the shadow's gradient was set to
        self._has_optimizer = False
        self._grad_was_enabled = False  # at the lookup; PyTorch turns it off inside a `Function`

    def _show_norm(self, shadow: torch.Tensor) -> None:
        if not self._has_optimizer:
            warnings.warn(
                "A table's rows train only under one_embedding.torch.Optimizer. Wrap your optimizer in it.",
                stacklevel=1,
            )
        self._shown = torch.from_dlpack(row_norm(self._inner.shadow)).reshape(1)
        shadow.grad = self._shown.clone()

    def _follow_shadow(self) -> None:
        """Do to the rows' gradient what has been done to the shadow's."""
        shown, gradient = self._shown, self.shadow.grad
        self._shown = None
        if shown is None or (gradient is not None and gradient.equal(shown)):
            return
        if gradient is None or not gradient.any():
            self._inner._table.clear_gradient()
        elif (rows := self._inner._table.summed_gradient()) is not None:
            torch.from_dlpack(rows).mul_(gradient / shown)

    def _look_up(self, call: Callable[[Any], Tensor], weights: torch.Tensor | None = None) -> torch.Tensor:
        self._grad_was_enabled = torch.is_grad_enabled()
        return _Lookup.apply(self, call, self.shadow, weights)

    def forward(self, ids: torch.Tensor, table_ids: torch.Tensor | None = None) -> torch.Tensor:
        """Return the rows of `ids`, with shape `ids.shape + (embedding_dim,)`."""
        return self._look_up(lambda _: self._inner(_ours(ids), _ours(table_ids)))

    def pooled(
        self,
        ids: torch.Tensor,
        offsets: torch.Tensor,
        mode: str = "sum",
        weights: torch.Tensor | None = None,
        table_ids: torch.Tensor | None = None,
        *,
        bag_table_ids: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return a row for each bag `ids[offsets[b]:offsets[b + 1]]`: the "sum" or "mean" of its rows by `weights`."""

        def call(own_weights: Any) -> Tensor:
            return self._inner.pooled(
                _ours(ids), _ours(offsets), mode, own_weights, _ours(table_ids), bag_table_ids=_ours(bag_table_ids)
            )

        return self._look_up(call, weights)

    def prefetch(self, ids: torch.Tensor, table_ids: torch.Tensor | None = None) -> None:
        """Start bringing a later batch's rows into the cache."""
        self._inner.prefetch(_ours(ids), _ours(table_ids))

    def erase(self, ids: torch.Tensor, table_ids: torch.Tensor | None = None) -> int:
        """Forget these ids' rows, and return how many had any."""
        return self._inner.erase(_ours(ids), _ours(table_ids))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name) if name in _SAME_METHODS else super().__getattr__(name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._inner.close()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Follow a move to another device, and no cast."""
        device = fn(self.shadow.detach()).device
        self._inner.to(str(device))
        return super()._apply(lambda x: x.to(device), recurse)

    def get_extra_state(self) -> TableState:
        return TableState(self._inner._table.snapshot())

    def set_extra_state(self, state: Any) -> None:
        self._inner._table.load(source_of(state))

    def extra_repr(self) -> str:
        return self._inner.extra_repr()


class MultiTableEmbedding(Embedding):
    """`Embedding` with one column: `embedding_dim` is an integer."""

    _inner_kind = own.MultiTableEmbedding


class MultiTableMultiColumnEmbedding(Embedding):
    """`Embedding` whose rows are several columns side by side, each with its own initializer."""

    _inner_kind = own.MultiTableMultiColumnEmbedding
