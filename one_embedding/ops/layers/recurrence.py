"""Recurrent cells, and running one along packed sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ..joining import cat, pieces

if TYPE_CHECKING:
    from ..._tensor import Tensor


State: TypeAlias = "tuple[Tensor, ...]"
Cell: TypeAlias = "Callable[[Tensor, Tensor, State], State]"  # from the input's and the state's linear terms


def _gates(terms: Tensor, count: int) -> list[Tensor]:
    return pieces(terms, [terms.shape[1] // count] * count, 1)


def tanh_cell(of_input: Tensor, of_hidden: Tensor, state: State) -> State:
    return ((of_input + of_hidden).tanh(),)


def relu_cell(of_input: Tensor, of_hidden: Tensor, state: State) -> State:
    return ((of_input + of_hidden).relu(),)


def gru_cell(of_input: Tensor, of_hidden: Tensor, state: State) -> State:
    (reset, update, new), (own_reset, own_update, own_new) = _gates(of_input, 3), _gates(of_hidden, 3)
    candidate = (new + (reset + own_reset).sigmoid() * own_new).tanh()
    return (candidate + (update + own_update).sigmoid() * (state[0] - candidate),)


def lstm_cell(of_input: Tensor, of_hidden: Tensor, state: State) -> State:
    admit, forget, candidate, show = _gates(of_input + of_hidden, 4)
    memory = forget.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * memory.tanh(), memory


def run_cell(
    step: Callable[[Tensor, State], State], inputs: Tensor, batch_sizes: Sequence[int], first: State, backwards: bool
) -> tuple[Tensor, State]:
    """Step through packed rows, in which the longer sequences come first. Return the outputs and the last states."""
    direction = -1 if backwards else 1
    state, outputs, finished = tuple(part[: batch_sizes[::direction][0]] for part in first), [], []
    for rows in pieces(inputs, batch_sizes, 0)[::direction]:
        active, wanted = len(state[0]), len(rows)
        if wanted < active:
            finished.append([part[wanted:] for part in state])
            state = tuple(part[:wanted] for part in state)
        elif wanted > active:
            state = tuple(cat([part, own[active:wanted]]) for part, own in zip(state, first, strict=True))
        state = step(rows, state)
        outputs.append(state[0])
    return cat(outputs[::direction]), tuple(map(cat, zip(state, *reversed(finished), strict=True)))
