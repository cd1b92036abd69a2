"""What all optimizers share: parameter groups, gradients and state dicts."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

from .._tensor import Tensor
from ..ops.clipping import clip_grad_norm_

Parameters = Iterable[Tensor] | Iterable[dict[str, Any]]
_CLIP_OPTIONS = ("clip_grad_max_norm", "clip_grad_norm_type")
_NON_NEGATIVE = (
    "lr", "lr_decay", "weight_decay", "momentum", "alpha", "eps", "initial_accumulator_value", "lambda1", "lambda2",
    "beta",
)  # fmt: skip


class ParamGroup(dict[str, Any]):
    """A group's options by key. Its tensors are `parameters`, and also `group["params"]`."""

    @property
    def parameters(self) -> list[Tensor]:
        return self["params"]

    @property
    def options(self) -> "ParamGroup":
        return self

    @property
    def _enable_clip_grad(self) -> bool:
        return all(option in self for option in _CLIP_OPTIONS)


class Optimizer:
    """The base of optimizers. `parameters` are tensors, or dicts of `params` and options that override `options`."""

    _updates_rows = False

    def __init__(self, parameters: Parameters, options: Mapping[str, Any]) -> None:
        if isinstance(parameters, Tensor):
            raise TypeError("An optimizer takes a list of parameters, but got one tensor. Wrap it in a list.")
        self.defaults = dict(options)
        self.param_groups: list[ParamGroup] = []
        self.state: dict[Any, Any] = defaultdict(dict, step=0)
        entries: list[Any] = list(parameters)
        if not entries:
            raise ValueError("The optimizer got no parameters.")
        for group in entries if isinstance(entries[0], Mapping) else [{"params": entries}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add parameters with options of their own."""
        given = param_group["params"]
        group = ParamGroup(
            {**self.defaults, **param_group, "params": [given] if isinstance(given, Tensor) else list(given)}
        )
        for parameter in group.parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"An optimizer updates tensors, but got a {type(parameter).__name__}.")
            if not parameter.is_leaf:
                raise ValueError("An optimizer updates leaf tensors only, but got the result of an operator.")
            if parameter._rows is not None and not self._updates_rows:
                raise TypeError(
                    f"{type(self).__name__} cannot update an embedding table. Use SGD, Adagrad or Adam for it."
                )
        everything = [*self._parameters(), *group.parameters]
        if len(set(map(id, everything))) < len(everything):
            raise ValueError("A parameter was given to the optimizer twice.")
        self._accept(group)
        self.param_groups.append(group)

    def _accept(self, group: ParamGroup) -> None:
        """Check a group's options before it is used."""

    def _check_ranges(self, group: ParamGroup) -> None:
        for name in _NON_NEGATIVE:
            if name in self.defaults and not (isinstance(group[name], Real) and 0 <= group[name] < math.inf):
                raise ValueError(
                    f"{type(self).__name__}: {name} must be a number that is not negative, but got {group[name]!r}."
                )
        if "betas" in self.defaults and (len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"])):
            raise ValueError(f"{type(self).__name__}: betas must be two numbers in [0, 1), but got {group['betas']!r}.")

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group.parameters]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients, after calling `closure`, whose result is returned."""
        raise NotImplementedError(f"{type(self).__name__} does not define step().")

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Fill the gradients with zeros, or drop them. Tables forget theirs."""
        for parameter in self._parameters():
            parameter._zero_grad(set_to_none)

    def clip_grad(self, error_if_nonfinite: bool = False) -> None:
        """Clip the gradients of each group that has `clip_grad_max_norm` and `clip_grad_norm_type`."""
        for group in self.param_groups:
            if group._enable_clip_grad:
                clip_grad_norm_(group.parameters, group[_CLIP_OPTIONS[0]], group[_CLIP_OPTIONS[1]], error_if_nonfinite)

    def state_dict(self) -> dict[str, Any]:
        """Return the options and the dense parameters' state. A table keeps its rows' state in its own snapshots."""
        numbers = {id(parameter): number for number, parameter in enumerate(self._parameters())}
        state = {numbers.get(id(key), key): copy.copy(value) for key, value in self.state.items()}
        groups = [
            {
                "_options": {name: value for name, value in group.items() if name != "params"},
                "_enable_clip_grad": group._enable_clip_grad,
                "params": [numbers[id(parameter)] for parameter in group.parameters],
            }
            for group in self.param_groups
        ]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take a copy of the options and state of an optimizer over parameters of the same shapes."""
        saved = copy.deepcopy(dict(state_dict))
        sizes = [len(group["params"]) for group in saved["param_groups"]]
        if sizes != (own := [len(group.parameters) for group in self.param_groups]):
            raise ValueError(f"The state dict has parameter groups of sizes {sizes}, but this optimizer's are {own}.")
        groups = []
        for group, source in zip(self.param_groups, saved["param_groups"], strict=True):
            if missing := self.defaults.keys() - source["_options"].keys():
                raise ValueError(f"The state dict is of another optimizer: it has no {', '.join(sorted(missing))}.")
            groups.append(ParamGroup(source["_options"], params=group.parameters))
        numbers = [number for group in saved["param_groups"] for number in group["params"]]
        parameters = dict(zip(numbers, self._parameters(), strict=True))
        state = {parameters.get(key, key): value for key, value in saved["state"].items()}
        for number, parameter in parameters.items():
            for name, value in state.get(parameter, {}).items():
                if isinstance(value, Tensor) and value.ndim and value.shape != parameter.shape:
                    raise ValueError(f"The {name} of parameter {number} has {value.shape}, not {parameter.shape}.")
        for group in groups:
            self._accept(group)
        for group, loaded in zip(self.param_groups, groups, strict=True):
            group.clear()
            group.update(loaded)
        self.state.clear()
        self.state.update(state)
