"""Optimizers whose step is a kernel, shared by dense parameters and table rows."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from .._signals import holding_signals
from .._tensor import Tensor
from ..core.base import wrap
from ..core.boxing import converted, spread_of
from ..core.grad_mode import enable_grad
from ..core.layouts import SUM
from ..kernels import codes, kernels_for
from ..kernels.arrays import Array, device_type, namespace
from ..kernels.parameters import DenseUpdate
from ..store.table.stepping import RowRule
from ..store.table.table import Table, step_tables
from .optimizer import Optimizer, Parameters, ParamGroup


class Rule(NamedTuple):
    code: int
    state: Mapping[str, float]  # each field's first value
    options: Mapping[int, float]  # by position in the kernel's settings

    def settings(self, group: ParamGroup) -> Array:
        values = {
            codes.RATE: group["lr"],
            codes.GRADIENT_SCALE: 1,
            codes.WEIGHT_DECAY: group["weight_decay"],
            **self.options,
        }
        settings = np.zeros(codes.SETTINGS_SIZE)
        settings[list(values)] = list(values.values())
        return settings


def _own_gradient(parameter: Tensor) -> Array:
    if spread_of(parameter) == SUM:
        raise ValueError("An optimizer cannot update a partial sum. Make the parameter broadcast or split.")
    return converted(cast(Tensor, parameter.grad).detach(), spread_of(parameter))._array


def _batches(parameters: list[Tensor]) -> Iterator[list[Tensor]]:
    """Yield runs of parameters that can be updated at once: on one device, and with no memory in common."""
    batch: dict[int, Tensor] = {}
    device = None
    for parameter in parameters:
        memory = id(parameter._storage.array)
        if batch and (memory in batch or device_type(parameter._array) != device):
            yield list(batch.values())
            batch = {}
        batch[memory], device = parameter, device_type(parameter._array)
    if batch:
        yield list(batch.values())


class FusedOptimizer(Optimizer):
    """Only rows that were looked up change: the others get no momentum step and no weight decay."""

    _updates_rows = True

    def __init__(self, parameters: Parameters, options: Mapping[str, Any]) -> None:
        self._blocks: dict[Tensor, tuple[Array, list[Tensor]]] = {}
        self._next_steps: dict[str, tuple[int, Array]] = {}  # by device: a step number, and the array that holds it
        super().__init__(parameters, options)

    def _rule(self, group: ParamGroup) -> Rule:
        raise NotImplementedError

    def _row_rule(self, group: ParamGroup) -> Rule:
        return self._rule(group)

    def _accept(self, group: ParamGroup) -> None:
        self._check_ranges(group)
        fields = tuple(self._row_rule(group).state)
        for parameter in group.parameters:
            if parameter._rows is not None:
                parameter._rows.expect_state(fields)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else enable_grad()(closure)()
        with holding_signals():
            self._update_all()
        return loss

    def _update_all(self) -> None:
        step_tables(table_rules(self))  # first, since theirs is the part that can fail
        self.state["step"] += 1
        rules: dict[Tensor, tuple[Rule, int]] = {}
        settings: list[Array] = []
        for group in self.param_groups:
            if dense := [x for x in group.parameters if x._rows is None and x.grad is not None]:
                rule = self._rule(group)
                rules.update(dict.fromkeys(dense, (rule, len(settings) * codes.SETTINGS_SIZE)))
                settings.append(rule.settings(group))
        for parameters in _batches(list(rules)):
            updates = [self._update_for(parameter, *rules[parameter]) for parameter in parameters]
            self._apply(updates, np.concatenate(settings))  # joined, so that a change of rate takes one copy
            for parameter, update in zip(parameters, updates, strict=True):
                if update.weights is not parameter._array:
                    parameter._array[...] = update.weights
                parameter._storage.version += 1

    def _update_for(self, parameter: Tensor, rule: Rule, settings_at: int) -> DenseUpdate:
        gradient = _own_gradient(parameter)
        xp, dtype = namespace(gradient), np.promote_types(gradient.dtype, np.float32)
        gradient, weights = xp.asarray(gradient, dtype, order="C"), xp.asarray(parameter._array, dtype, order="C")
        return DenseUpdate(rule.code, settings_at, gradient, weights, self._state_block(parameter, rule, weights))

    def _apply(self, updates: list[DenseUpdate], settings: Array) -> None:
        """The device counts steps itself. It is sent the number only if that differs, as after loading a state dict."""
        weights, number = updates[0].weights, self.state["step"]
        held, step = self._next_steps.pop(device_type(weights), (None, None))
        if held != number:
            step = namespace(weights).full(1, number, np.int64)
        kernels_for(weights).update_parameters(updates, settings, step)
        self._next_steps[device_type(weights)] = number + 1, step

    def _state_block(self, parameter: Tensor, rule: Rule, weights: Array) -> Array:
        """Return the state as one `(fields, size)` array, of which the tensors in `self.state` are views."""
        state = self.state[parameter]
        block, views = self._blocks.get(parameter, (None, []))
        current = [id(state.get(name)) for name in rule.state] == list(map(id, views))
        form = weights.dtype, type(weights), weights.size
        if block is None or not current or (block.dtype, type(block), block.shape[1]) != form:
            block = namespace(weights).empty((len(rule.state), weights.size), weights.dtype)
            views = [wrap(field.reshape(weights.shape)) for field in block]
            for view, (name, first) in zip(views, rule.state.items(), strict=True):
                view._layout = parameter._layout
                state[name] = view.copy_(state.get(name, first))
            self._blocks[parameter] = block, views
        return block

    def __getstate__(self) -> dict[str, Any]:
        # In a copy, the state's tensors are no longer views of the blocks.
        return {**vars(self), "_blocks": {}, "_next_steps": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_next_steps": {}, **state})  # older pickles lack it


def table_rules(optimizer: FusedOptimizer) -> dict[Table, RowRule]:
    """Return how the optimizer's next step updates each of its tables, for `step_tables`."""
    rules = {}
    for group in optimizer.param_groups:
        for parameter in group.parameters:
            if parameter._rows is not None:
                rule = optimizer._row_rule(group)
                rules[cast(Table, parameter._rows)] = RowRule(rule.code, rule.settings(group), rule.state)
    return rules
