"""Optimizers whose step is a kernel, shared by dense parameters and table rows."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._signals import holding_signals
from .._tensor import Tensor
from ..core.base import wrap
from ..core.boxing import converted, spread_of
from ..core.grad_mode import enable_grad
from ..core.layouts import SUM
from ..kernels import codes, kernels_for
from ..kernels.arrays import Array, namespace
from ..store.stepping import RowRule
from ..store.table import step_tables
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


def _own_gradient(parameter: Tensor, gradient: Tensor) -> Array:
    if spread_of(parameter) == SUM:
        raise ValueError("An optimizer cannot update a partial sum. Make the parameter broadcast or split.")
    return converted(gradient.detach(), spread_of(parameter))._array


class FusedOptimizer(Optimizer):
    """Only rows that were looked up change: the others get no momentum step and no weight decay."""

    _updates_rows = True

    def __init__(self, parameters: Parameters, options: Mapping[str, Any]) -> None:
        self._blocks: dict[Tensor, tuple[Array, list[Tensor]]] = {}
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

    def _table_rules(self) -> dict[Any, RowRule]:
        rules = {}
        for group in self.param_groups:
            for parameter in group.parameters:
                if parameter._rows is not None:
                    rule = self._row_rule(group)
                    rules[parameter._rows] = RowRule(rule.code, rule.settings(group), rule.state)
        return rules

    def _update_all(self) -> None:
        step_tables(self._table_rules())  # first, since theirs is the part that can fail
        self.state["step"] += 1
        step = np.array([self.state["step"]])
        for group in self.param_groups:
            if dense := [(x, x.grad) for x in group.parameters if x._rows is None and x.grad is not None]:
                rule = self._rule(group)
                settings = rule.settings(group)
                for parameter, gradient in dense:
                    self._update(parameter, _own_gradient(parameter, gradient), rule, settings, step)

    def _update(self, parameter: Tensor, gradient: Array, rule: Rule, settings: Array, step: Array) -> None:
        xp = namespace(gradient)
        dtype = np.promote_types(gradient.dtype, np.float32)
        weights = xp.asarray(parameter._array, dtype, order="C")
        gradient = xp.asarray(gradient, dtype, order="C").reshape(-1)
        state = self._state_block(parameter, rule, weights)
        kernels_for(weights).update_dense(rule.code, settings, step, gradient, weights.reshape(-1), state)
        if weights is not parameter._array:
            parameter._array[...] = weights
        parameter._storage.version += 1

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
        return {**vars(self), "_blocks": {}}  # in a copy, the state's tensors are no longer views of them
