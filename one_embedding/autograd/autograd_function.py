"""Operators whose gradients the user writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._tensor import Tensor
from ..core.base import TensorBase
from ..core.boxing import gradient_for_graph, gradient_for_users
from ..core.grad_mode import no_grad
from ..core.locality import locally
from ..core.recording import Operand, Results, needs_grad, record_outputs

__all__ = ["Function", "FunctionAutoGradCaptureState"]


class FunctionAutoGradCaptureState:
    """The `ctx` of a `Function`: what `forward` leaves for `backward`. It takes any other attribute too."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: list[Operand] = []
        self._constant: list[Tensor] = []
        self._as_output: Callable[[Any], Any] = lambda tensor: tensor

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, which raises if one has been changed in place since."""
        if not all(tensor is None or isinstance(tensor, TensorBase) for tensor in tensors):
            raise TypeError("save_for_backward takes tensors. Keep other values as attributes of ctx.")
        self._saved += map(Operand, tensors)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        return tuple(self._as_output(operand.saved) for operand in self._saved)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Say that these outputs have no gradient. `backward` gets zeros for them."""
        self._constant += tensors


class Function:
    """Subclass it with the static methods `forward(ctx, *inputs)` and `backward(ctx, *gradients)`, and call `apply`."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        """Return a tensor or a tuple. Nothing in here is recorded."""
        raise NotImplementedError("A Function must define forward(ctx, ...).")

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        """Take a gradient for each output, and return one, or None, for each input."""
        raise NotImplementedError("A Function must define backward(ctx, ...) to be differentiated.")

    def __call__(self, *inputs: Any) -> Any:
        raise RuntimeError(f"Call {type(self).__name__}.apply(...), not an instance of it.")

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        """Run `forward`, and record `backward` as its gradient."""
        ctx = FunctionAutoGradCaptureState(tuple(map(needs_grad, inputs)))
        with no_grad():
            returned = cls.forward(ctx, *inputs)
        values = list(returned) if isinstance(returned, tuple | list) else [returned]
        places = [place for place, value in enumerate(values) if isinstance(value, TensorBase)]
        made, count = [values[place] for place in places], len(values)
        fresh = [tensor if not any(tensor is one for one in (*inputs, *ctx._constant)) else None for tensor in made]

        def backward(gradients: list[Tensor | None], results: Results) -> list[Tensor | None]:
            given: list[Any] = [None] * count
            for place, tensor, gradient in zip(places, made, gradients, strict=True):
                own = tensor.new_zeros(tensor.shape) if gradient is None else gradient.clone()
                given[place] = gradient_for_users(own, tensor._layout)
            numbers = {id(tensor): number for number, tensor in enumerate(fresh) if tensor is not None}
            ctx._as_output = lambda tensor: results[numbers[id(tensor)]] if id(tensor) in numbers else tensor
            with locally(False):
                returned = _one_for_each(cls.__name__, cls.backward(ctx, *given), inputs)
            pairs = zip(returned, inputs, strict=True)
            return [g if g is None else gradient_for_graph(g, getattr(x, "_layout", None)) for g, x in pairs]

        for place, tensor, output in zip(
            places, made, record_outputs(cls.__name__, made, inputs, backward), strict=True
        ):
            values[place] = output.detach() if any(tensor is one for one in ctx._constant) else output
        return tuple(values) if isinstance(returned, tuple | list) else values[0]


def _one_for_each(name: str, returned: Any, inputs: Sequence[Any]) -> list[Tensor | None]:
    gradients = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(gradients) < len(inputs) or any(extra is not None for extra in gradients[len(inputs) :]):
        raise RuntimeError(f"{name}.backward returned {len(gradients)} gradients for {len(inputs)} inputs.")
    for gradient in gradients:
        if isinstance(gradient, TensorBase):
            gradient._storage.borrowed = True
        elif gradient is not None:
            raise TypeError(f"{name}.backward must return tensors or None, but returned a {type(gradient).__name__}.")
    return gradients[: len(inputs)]
