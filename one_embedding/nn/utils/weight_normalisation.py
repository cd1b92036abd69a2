"""A weight as a length and a direction."""

from dataclasses import dataclass
from typing import Any, TypeVar

from ..._tensor import Tensor
from ...ops.common import axis_of
from ..module import Module
from ..parameter import Parameter

M = TypeVar("M", bound=Module)


@dataclass
class _WeightNorm:
    name: str
    dim: int | None

    def length(self, weight: Tensor) -> Tensor:
        if self.dim is None:
            return weight.norm()
        others = [axis for axis in range(weight.ndim) if axis != axis_of(self.dim, weight.ndim)]
        return weight.norm(2, others, keepdim=True) if others else weight.abs()

    def __call__(self, module: Module, args: Any = ()) -> None:
        length, direction = (getattr(module, f"{self.name}_{part}") for part in "gv")
        setattr(module, self.name, direction * (length / self.length(direction)))


def _hook_key(module: Module, name: str) -> int | None:
    return next(
        (key for key, hook in module._hooks_before.items() if isinstance(hook, _WeightNorm) and hook.name == name), None
    )


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as `name_g`, its length in each slice along `dim`, and `name_v`, its direction.

    With None or -1 as `dim`, the whole weight has one length.
    """
    if _hook_key(module, name) is not None:
        raise RuntimeError(f"weight_norm: {name!r} is normalised already.")
    hook, weight = _WeightNorm(name, None if dim == -1 else dim), getattr(module, name).detach()
    module.register_parameter(f"{name}_g", Parameter(hook.length(weight)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    delattr(module, name)
    hook(module)
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undo `weight_norm`, and keep the weight's value."""
    if (key := _hook_key(module, name)) is None:
        raise ValueError(f"remove_weight_norm: {name!r} is not normalised.")
    vars(module)["_hooks_before"].pop(key)(module)
    for part in "gv":
        delattr(module, f"{name}_{part}")
    setattr(module, name, Parameter(getattr(module, name).detach()))
    return module
