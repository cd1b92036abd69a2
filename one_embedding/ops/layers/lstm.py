"""A whole pass of one LSTM layer as a single operator. Step by step, recording would cost more than the arithmetic."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...core.base import wrap
from ...core.engine import unfused_gradients
from ...core.grad_mode import is_grad_enabled
from ...core.recording import Operand, Results, record_outputs
from ...kernels import kernels_for
from ...kernels.arrays import Array, multiply_matrices
from ..boundary import op
from ..common import check_alike, counting, xp_of
from .linear import linear
from .recurrence import State, lstm_cell, run_cell

if TYPE_CHECKING:
    from ..._tensor import Tensor


def _gates(terms: Array) -> list[Array]:
    size = terms.shape[1] // 4
    return [terms[:, gate * size : (gate + 1) * size] for gate in range(4)]


@op
def run_lstm(
    inputs: Tensor, weight: Tensor, batch_sizes: Sequence[int], first: State, backwards: bool
) -> tuple[Tensor, State]:
    """`run_cell` for an LSTM whose `inputs` hold both biases, and whose `weight` multiplies the hidden state."""
    check_alike(inputs, weight, *first)
    xp, size, dtype, sources = (
        xp_of(inputs),
        weight.shape[1],
        inputs._array.dtype,
        list(map(Operand, (inputs, weight, *first))),
    )
    edges = itertools.pairwise([0, *itertools.accumulate(batch_sizes)])
    steps = [(slice(start, stop), slice(stop - start)) for start, stop in edges][:: -1 if backwards else 1]
    # A sigmoid is tanh(x / 2) / 2 + 1 / 2, so one tanh serves all four gates.
    shift = (counting(4 * size, inputs) // size != 2).astype(dtype) / 2
    scale, empty = 1 - shift, kernels_for(shift).empty
    gates, transposed = empty((len(inputs), 4 * size), dtype), xp.ascontiguousarray(weight._array.T)
    outputs, earlier_hidden, earlier_memory, squashed = (empty((len(inputs), size), dtype) for _ in range(4))
    hidden, memory = (part._array.copy() for part in first)
    for rows, active in steps:
        earlier_hidden[rows], earlier_memory[rows] = hidden[active], memory[active]
        terms = xp.add(inputs._array[rows], multiply_matrices(earlier_hidden[rows], transposed), out=gates[rows])
        xp.tanh(xp.multiply(terms, scale, out=terms), out=terms)
        terms *= scale
        terms += shift
        admit, forget, candidate, show = _gates(terms)
        memory[active] = forget * memory[active] + admit * candidate
        hidden[active] = xp.multiply(show, xp.tanh(memory[active], out=squashed[rows]), out=outputs[rows])

    def plain(inputs: Tensor, weight: Tensor, *first: Tensor) -> State:
        def step(terms: Tensor, state: State) -> State:
            return lstm_cell(terms, linear(state[0], weight), state)

        outputs, last = run_cell(step, inputs, batch_sizes, first, backwards)
        return outputs, *last

    def backward(gradients: list[Tensor | None], _: Results) -> Sequence[Tensor | None]:
        saved = [source.saved for source in sources]
        if is_grad_enabled():
            return unfused_gradients(plain, saved, gradients)
        to_outputs, to_hidden, to_memory = (
            xp.zeros(shape, dtype) if g is None else g._array.copy()
            for g, shape in zip(gradients, (squashed.shape, *(part.shape for part in first)), strict=True)
        )
        to_terms, squares = empty(gates.shape, dtype), scale * scale
        for rows, active in reversed(steps):
            (admit, forget, candidate, show), slopes = _gates(gates[rows]), to_terms[rows]
            of_hidden = to_hidden[active] + to_outputs[rows]
            of_memory = to_memory[active] + of_hidden * show * (1 - xp.square(squashed[rows]))
            factors = candidate, earlier_memory[rows], admit, squashed[rows]
            for slope, incoming, factor in zip(_gates(slopes), [of_memory] * 3 + [of_hidden], factors, strict=True):
                xp.multiply(incoming, factor, out=slope)
            slopes *= squares - xp.square(gates[rows] - shift)
            to_hidden[active], to_memory[active] = multiply_matrices(slopes, weight._array), of_memory * forget
        return list(map(wrap, (to_terms, multiply_matrices(to_terms.T, earlier_hidden), to_hidden, to_memory)))

    result, *last = record_outputs(
        "lstm", list(map(wrap, (outputs, hidden, memory))), [inputs, weight, *first], backward
    )
    return result, tuple(last)
