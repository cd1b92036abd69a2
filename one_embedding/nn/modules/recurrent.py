"""Recurrent layers, and their single steps."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from ..._tensor import Tensor
from ...core.base import tensors_in
from ...core.devices import DeviceLike
from ...core.precision import precision
from ...ops.boundary import ShapeError
from ...ops.common import Ints, check_ndim, one_of
from ...ops.creation import DType, empty
from ...ops.joining import cat, stack
from ...ops.layers.dropouts import check_dropout_rate
from ...ops.layers.lstm import run_lstm
from ...ops.layers.recurrence import Cell, State, gru_cell, lstm_cell, relu_cell, run_cell, tanh_cell
from ...ops.shape import atleast_2d
from ...store.errors import OptionError
from .. import functional, init
from ..parameter import Parameter
from ..utils.rnn import PackedSequence, reordered
from .layer import Layer

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]  # fmt: skip


_CELLS: dict[str, tuple[Cell, int]] = {
    "tanh": (tanh_cell, 1),
    "relu": (relu_cell, 1),
    "gru": (gru_cell, 3),
    "lstm": (lstm_cell, 4),
}


class _Recurrent(Layer):
    def __init__(self, kind: str, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0) -> None:
        super().__init__()
        if hidden_size < 1 or not 0 <= proj_size < hidden_size:
            raise OptionError(
                f"{type(self).__name__}: hidden_size={hidden_size} must be above proj_size={proj_size} and zero."
            )
        self.input_size, self.hidden_size, self.bias, self.proj_size = input_size, hidden_size, bias, proj_size
        self._cell, self._gates = _CELLS[kind]
        self._state_sizes = [proj_size or hidden_size]
        if kind == "lstm":
            self._state_sizes.append(hidden_size)  # the cell's memory

    def _make_weights(self, suffix: str, inputs: int, **where: Any) -> None:
        rows = self._gates * self.hidden_size
        shapes: dict[str, Ints] = {"weight_ih": (rows, inputs), "weight_hh": (rows, self._state_sizes[0])}
        shapes |= {"bias_ih": rows, "bias_hh": rows} if self.bias else {}
        shapes |= {"weight_hr": (self.proj_size, self.hidden_size)} if self.proj_size else {}
        for name, shape in shapes.items():
            self.register_parameter(name + suffix, Parameter(empty(shape, **where)))

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return functional.linear(x, getattr(self, f"weight_{name}"), getattr(self, f"bias_{name}", None))

    def _step(self, suffix: str, of_input: Tensor, state: State) -> State:
        hidden, *rest = self._cell(of_input, self._linear(state[0], f"hh{suffix}"), state)
        return self._linear(hidden, f"hr{suffix}") if self.proj_size else hidden, *rest

    def _first_state(self, hx: Any, input: Tensor, leading: Sequence[int]) -> State:
        if input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__}: expected {self.input_size} features, but got the shape {tuple(input.shape)}."
            )
        shapes = [(*leading, size) for size in self._state_sizes]
        state = tuple(map(input.new_zeros, shapes) if hx is None else tensors_in(hx))
        if (found := [tuple(part.shape) for part in state]) != shapes:
            raise ShapeError(f"{type(self).__name__}: expected a state of the shapes {shapes}, but got {found}.")
        return state


class _Cell(_Recurrent):
    def __init__(
        self, kind: str, input_size: int, hidden_size: int, bias: bool, device: DeviceLike | None, dtype: DType
    ) -> None:
        super().__init__(kind, input_size, hidden_size, bias)
        self._make_weights("", input_size, device=device, dtype=dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        check_ndim(input, 1, 2)
        state = atleast_2d(self._first_state(hx, input, input.shape[:-1]))
        state = [
            part if input.ndim == 2 else part[0]
            for part in self._step("", self._linear(atleast_2d(input), "ih"), state)
        ]
        return tuple(state) if len(state) > 1 else state[0]


class _Stack(_Recurrent):
    def __init__(
        self,
        kind: str,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        proj_size: int,
        device: DeviceLike | None,
        dtype: DType,
    ) -> None:
        super().__init__(kind, input_size, hidden_size, bias, proj_size)
        if num_layers < 1:
            raise OptionError(f"{type(self).__name__}: num_layers must be positive, but got {num_layers}.")
        self.num_layers, self.batch_first, self.bidirectional = num_layers, batch_first, bidirectional
        self.dropout, self._directions = check_dropout_rate(dropout), ["", "_reverse"] if bidirectional else [""]
        for layer, direction in itertools.product(range(num_layers), self._directions):
            inputs = self._state_sizes[0] * len(self._directions) if layer else input_size
            self._make_weights(f"_l{layer}{direction}", inputs, device=device, dtype=dtype)
        self.reset_parameters()

    def flatten_parameters(self) -> None:
        """Only a hint: the weights need no particular layout."""

    def _run_one(
        self, suffix: str, rows: Tensor, batch_sizes: Sequence[int], first: State, backwards: bool
    ) -> tuple[Tensor, State]:
        if self._cell is not lstm_cell or self.proj_size or rows.dtype._is_narrow or precision.product_type:
            step = functools.partial(self._step, suffix)
            return run_cell(step, self._linear(rows, f"ih{suffix}"), batch_sizes, first, backwards)
        bias = getattr(self, f"bias_ih{suffix}") + getattr(self, f"bias_hh{suffix}") if self.bias else None
        terms = functional.linear(rows, getattr(self, f"weight_ih{suffix}"), bias)
        return run_lstm(terms, getattr(self, f"weight_hh{suffix}"), batch_sizes, first, backwards)

    def _run(self, rows: Tensor, batch_sizes: Sequence[int], first: State) -> tuple[Tensor, State]:
        lasts: list[State] = []
        for layer in range(self.num_layers):
            rows, outputs = functional.dropout(rows, self.dropout, self.training and layer > 0), []
            for direction in self._directions:
                own = tuple(part[len(lasts)] for part in first)
                output, last = self._run_one(f"_l{layer}{direction}", rows, batch_sizes, own, bool(direction))
                outputs.append(output)
                lasts.append(last)
            rows = cat(outputs, 1)
        return rows, tuple(map(stack, zip(*lasts, strict=True)))

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """Return the last layer's outputs, and every layer's last state."""
        count = self.num_layers * len(self._directions)
        output: Any
        if isinstance(input, PackedSequence):
            sizes = input.batch_sizes.tolist()
            first = tuple(
                reordered(part, input.sorted_indices, 1)
                for part in self._first_state(hx, input.data, (count, sizes[0]))
            )
            rows, last = self._run(input.data, sizes, first)
            output, last = input._replace(data=rows), tuple(reordered(part, input.unsorted_indices, 1) for part in last)
        else:
            check_ndim(input, 2, 3)
            x = input.transpose(0, 1) if self.batch_first and input.ndim == 3 else input
            if not len(x):
                raise ShapeError(f"{type(self).__name__}: the input of shape {tuple(input.shape)} has no steps.")
            first, batch = self._first_state(hx, x, (count, *x.shape[1:-1])), x.shape[1:-1].numel()
            rows, last = self._run(
                x.flatten(0, -2), [batch] * len(x), tuple(part.reshape(count, batch, part.shape[-1]) for part in first)
            )
            output, last = rows.unflatten(0, x.shape[:-1]), tuple(map(Tensor.reshape_as, last, first))
            output = output if x is input else output.transpose(0, 1).contiguous()
        return output, last if len(last) > 1 else last[0]


class RNN(_Stack):
    """Layers of `h = tanh(W x + U h + b)`, or with ReLU, over `(time, batch, features)` or a `PackedSequence`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: DeviceLike | None = None,
        dtype: DType = None,
        nonlinearity: str = "tanh",
    ) -> None:
        kind = one_of("nonlinearity", nonlinearity, "tanh", "relu")
        super().__init__(
            kind, input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )
        self.nonlinearity = nonlinearity


class LSTM(_Stack):
    """Long short-term memory layers, whose state is `(h, c)`. `proj_size` projects `h` down."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(
            "lstm",
            input_size,
            hidden_size,
            num_layers,
            bias,
            batch_first,
            dropout,
            bidirectional,
            proj_size,
            device,
            dtype,
        )


class GRU(_Stack):
    """Gated recurrent layers."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(
            "gru", input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )


class RNNCell(_Cell):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__(
            one_of("nonlinearity", nonlinearity, "tanh", "relu"), input_size, hidden_size, bias, device, dtype
        )
        self.nonlinearity = nonlinearity


class LSTMCell(_Cell):
    """One step of `LSTM`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__("lstm", input_size, hidden_size, bias, device, dtype)


class GRUCell(_Cell):
    """One step of `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType = None,
    ) -> None:
        super().__init__("gru", input_size, hidden_size, bias, device, dtype)
