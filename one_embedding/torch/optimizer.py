"""Lets a PyTorch optimizer update table rows."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..embedding.optimizers import RowWiseAdagrad
from ..optim.algorithms import SGD, Adagrad, Adam, AdamW
from ..optim.fused import FusedOptimizer, table_rules
from ..store.errors import OptionError
from ..store.table.table import step_tables
from .modules import Embedding

_KINDS: dict[type, type[FusedOptimizer]] = {
    torch.optim.SGD: SGD,
    torch.optim.Adagrad: Adagrad,
    torch.optim.Adam: Adam,
    torch.optim.AdamW: AdamW,
    torch.optim.SparseAdam: Adam,
}


class Optimizer(torch.optim.Optimizer):
    """Wraps `torch.optim`'s SGD, Adagrad, Adam, AdamW or SparseAdam, which must have the tables' `parameters()`.

    Rows that were looked up follow the options of their table's group. With `row_wise`, Adagrad keeps one number for a
    row. Give the wrapper to a `GradScaler`. A scheduler takes either.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, embeddings: Sequence[Embedding], *, row_wise: bool = False
    ) -> None:
        name = type(optimizer).__name__
        if type(optimizer) not in _KINDS:
            raise TypeError(
                f"{name} cannot update an embedding table. Use {', '.join(kind.__name__ for kind in _KINDS)}."
            )
        if row_wise and name != "Adagrad":
            raise OptionError(f"row_wise is for Adagrad, but got {name}.")
        self.optimizer, self.embeddings, self._row_wise = optimizer, list(embeddings), row_wise
        for embedding in self.embeddings:
            self._for_rows(embedding)
            embedding._has_optimizer = True

    def __getattr__(self, name: str) -> Any:
        """Groups, state, defaults and hooks are the wrapped optimizer's."""
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def _for_rows(self, embedding: Embedding) -> FusedOptimizer:
        """Return our optimizer with the group's options as they are now. A table keeps all state itself."""
        groups = [group for group in self.optimizer.param_groups if any(x is embedding.shadow for x in group["params"])]
        if not groups:
            raise OptionError(
                f"The optimizer lacks the table {embedding._inner.embedding_name!r}. Give it its parameters()."
            )
        group, kind = groups[0], RowWiseAdagrad if self._row_wise else _KINDS[type(self.optimizer)]
        kind = AdamW if group.get("decoupled_weight_decay") else kind
        if group.get("maximize") and kind is not SGD:
            raise OptionError(f"{type(self.optimizer).__name__} cannot maximize for table rows. Negate the loss.")
        own: Any = kind([embedding._inner.shadow], **_options(kind, group))
        if isinstance(self.optimizer, torch.optim.SparseAdam):  # it adds eps before it corrects the bias
            own.param_groups[0]["eps"] /= math.sqrt(1 - group["betas"][1] ** (embedding._inner._table.steps_taken + 1))
        return own

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the rows, and then the other parameters."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        rules = {}
        for embedding in self.embeddings:
            rules.update(table_rules(self._for_rows(embedding)))
        for embedding in self.embeddings:
            embedding._follow_shadow()
            if embedding.shadow.grad is not None:  # should the step fail, zero_grad must still reach the rows
                embedding._shown = embedding.shadow.grad.clone()
        step_tables(rules)
        for embedding in self.embeddings:
            embedding.shadow.grad = embedding._shown = None
        self.optimizer.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)

    def state_dict(self) -> dict[str, Any]:
        """Return the wrapped optimizer's. The rows' state is in their module's state dict."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state_dict)


@functools.cache
def _option_names(kind: type) -> set[str]:
    return inspect.signature(kind).parameters.keys() - {"params", "fused"}


def _options(kind: type, group: dict[str, Any]) -> dict[str, Any]:
    taken = _option_names(kind)
    return {name: value.item() if torch.is_tensor(value) else value for name, value in group.items() if name in taken}
