"""`Module`: a tree of parameters, buffers and other modules."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from .._tensor import Tensor
from ..core import devices, dtypes
from ..core.grad_mode import no_grad
from ..core.graph import RemovableHandle
from ..core.placements import Placement, Sbp, broadcast, checked_sbp
from ..ops.conversion import destination
from .parameter import Parameter

T = TypeVar("T")
_REGISTRIES = ("_parameters", "_buffers", "_modules")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(pairs: Iterable[tuple[str, T | None]]) -> Iterator[tuple[str, T]]:
    seen = set()
    for name, value in pairs:
        if value is not None and id(value) not in seen:
            seen.add(id(value))
            yield name, value


class Module:
    """The base of all layers and models. Assign parameters and submodules as attributes, and define `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, "Module | None"]
    _transient_buffers: set[str]
    # State-dict entries that are not tensors, each with whether a load needs it.
    _extra_keys: Mapping[str, bool] = {}
    _hooks_before: Mapping[int, Callable[..., Any]] = {}
    _hooks_after: Mapping[int, Callable[..., Any]] = {}

    def __init__(self) -> None:
        vars(self).update(training=True, _parameters={}, _buffers={}, _modules={}, _transient_buffers=set())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the module's result. Calling the module does this, and runs its hooks."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for hook in list(self._hooks_before.values()):
            if (replacement := hook(self, args)) is not None:
                args = replacement if isinstance(replacement, tuple) else (replacement,)
        result = self.forward(*args, **kwargs)
        for hook in list(self._hooks_after.values()):
            if (replacement := hook(self, args, result)) is not None:
                result = replacement
        return result

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. What it returns, if anything, replaces the arguments."""
        return RemovableHandle(vars(self).setdefault("_hooks_before", {}), hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(module, args, result)` after `forward`. What it returns, if anything, replaces the result."""
        return RemovableHandle(vars(self).setdefault("_hooks_after", {}), hook)

    def _register(self, registry: str, name: str, value: Any, kind: type) -> None:
        if registry not in vars(self):
            raise AttributeError(f"Call super().__init__() in {type(self).__name__} before assigning {name!r}.")
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"{name!r} cannot name a member: use a string with no dot.")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__} or None, but got {type(value).__name__}.")
        if name in vars(self) or any(name in vars(self)[other] for other in _REGISTRIES if other != registry):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}.")
        vars(self)[registry][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Keep a parameter under a name, as assigning it does."""
        self._register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a tensor that moves with the module but is not trained. If `persistent`, state dicts hold it."""
        self._register("_buffers", name, tensor, Tensor)
        (self._transient_buffers.discard if persistent else self._transient_buffers.add)(name)

    def add_module(self, name: str, module: "Module | None") -> None:
        """Keep a submodule under a name, as assigning it does."""
        self._register("_modules", name, module, Module)

    def _registry_of(self, name: str) -> str | None:
        return next((registry for registry in _REGISTRIES if name in vars(self).get(registry, ())), None)

    def __getattr__(self, name: str) -> Any:
        if registry := self._registry_of(name):
            return vars(self)[registry][name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        current = self._registry_of(name)
        wanted = "_parameters" if isinstance(value, Parameter) else "_modules" if isinstance(value, Module) else current
        if wanted is None:
            object.__setattr__(self, name, value)
            return
        if wanted != current and (current or name in vars(self)):
            delattr(self, name)
        self._register(wanted, name, value, {"_parameters": Parameter, "_buffers": Tensor, "_modules": Module}[wanted])

    def __delattr__(self, name: str) -> None:
        if registry := self._registry_of(name):
            del vars(self)[registry][name]
            self._transient_buffers.discard(name)
        else:
            object.__delattr__(self, name)

    def _walk(self, prefix: str) -> Iterator[tuple[str, "Module"]]:
        """Yield every module under each of its names."""
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child._walk(_joined(prefix, name))

    def named_modules(self, memo: set["Module"] | None = None, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """Yield this module and all below it, once each, with their paths."""
        return (pair for pair in _distinct(self._walk(prefix)) if pair[1] not in (memo or ()))

    def modules(self) -> Iterator["Module"]:
        """Yield this module and all below it."""
        return (module for _, module in self.named_modules())

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        """Yield the direct submodules with their names."""
        return _distinct(self._modules.items())

    def children(self) -> Iterator["Module"]:
        """Yield the direct submodules."""
        return (module for _, module in self.named_children())

    def _members(self, registry: str, prefix: str, recurse: bool) -> Iterator[tuple[str, Any]]:
        owners = self._walk(prefix) if recurse else [(prefix, self)]
        return _distinct(
            (_joined(path, name), value) for path, owner in owners for name, value in vars(owner)[registry].items()
        )

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        """Yield each parameter once, with its path."""
        return self._members("_parameters", prefix, recurse)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield each parameter once."""
        return (value for _, value in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Yield each buffer once, with its path."""
        return self._members("_buffers", prefix, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield each buffer once."""
        return (value for _, value in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[["Module"], Any]) -> Self:
        """Call `fn` on every submodule, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch this module and all below it to training, or to evaluation."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Switch layers such as dropout to evaluation. Gradients still flow: use `no_grad` to stop them."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Fill the gradients with zeros, or drop them."""
        for parameter in self.parameters():
            parameter._zero_grad(set_to_none)

    @no_grad()
    def to(self, *args: Any, device: Any = None, dtype: Any = None) -> Self:
        """Move parameters and buffers to a device, or cast the floating-point ones, in place."""
        device, dtype = destination(*args, device=device, dtype=dtype)
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(f"A module can only be cast to a floating-point dtype, but got {dtype}.")
        devices.move(np.empty(0), device)  # an absent GPU is an error before anything has moved
        tensors: list[Tensor] = [*self.parameters(), *self.buffers()]
        for tensor in tensors:  # tables first: theirs is the move that can fail
            if tensor._rows is not None and device is not None:
                tensor._rows.move_to(device.type)
                tensor.data = tensor.to(device)
        for tensor in tensors + [owner.grad for owner in tensors if owner.grad is not None]:
            tensor.data = tensor.to(device, dtype if tensor.is_floating_point() else None)
        return self

    def to_global(self, placement: Placement = None, sbp: Sbp = None) -> Self:
        """Make parameters and buffers global tensors, or give them another placement or sbp, in place."""
        tensors: list[Tensor] = [*self.parameters(), *self.buffers()]
        for tensor in tensors:
            checked_sbp(placement or tensor.placement, sbp or tensor.sbp, tensor.ndim)
        self.to(placement and placement.type)
        for tensor in tensors + [owner.grad for owner in tensors if owner.grad is not None]:
            own = sbp if tensor._rows is None else [broadcast] * (placement or tensor.placement).ranks.ndim
            tensor.data = tensor.detach().to_global(placement, own)
        return self

    def to_local(self) -> Self:
        """Make parameters and buffers local tensors, in place."""
        tensors: list[Tensor] = [*self.parameters(), *self.buffers()]
        for tensor in tensors + [owner.grad for owner in tensors if owner.grad is not None]:
            local, tensor._layout = tensor.detach().to_local(), None
            tensor.data = local
        return self

    def cpu(self) -> Self:
        """Move to the CPU."""
        return self.to("cpu")

    def cuda(self, device: devices.DeviceLike | int | None = None) -> Self:
        """Move to the GPU."""
        return self.to(f"cuda:{device}" if isinstance(device, int) else device or "cuda")

    def half(self) -> Self:
        """Cast to float16."""
        return self.to(dtypes.float16)

    def float(self) -> Self:
        """Cast to float32."""
        return self.to(dtypes.float32)

    def double(self) -> Self:
        """Cast to float64."""
        return self.to(dtypes.float64)

    def _saved_tensors(self) -> dict[str, Tensor]:
        members = {**self._parameters, **self._buffers}
        return {
            name: value for name, value in members.items() if value is not None and name not in self._transient_buffers
        }

    def _extra_state(self) -> dict[str, Any]:
        return {}

    def _load_extra_state(self, entries: dict[str, Any]) -> None:
        """Take the entries named in `_extra_keys`, or raise and stay unchanged."""

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Return parameters and buffers by name, sharing their memory, and a snapshot of each embedding table."""
        state = OrderedDict() if destination is None else destination
        for name, tensor in self._saved_tensors().items():
            state[prefix + name] = tensor if keep_vars else tensor.detach()
        state.update((prefix + name, value) for name, value in self._extra_state().items())
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(state, f"{prefix}{name}.", keep_vars)
        return state

    @no_grad()
    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copy in tensors or NumPy arrays, and load tables. Names and shapes are checked before anything changes."""
        modules = list(self._walk(""))
        tensors = {
            _joined(path, name): value for path, owner in modules for name, value in owner._saved_tensors().items()
        }
        extras = {_joined(path, name): needed for path, owner in modules for name, needed in owner._extra_keys.items()}
        wanted = [*tensors, *(key for key, needed in extras.items() if needed)]
        report = IncompatibleKeys(
            [key for key in wanted if key not in state_dict],
            [key for key in state_dict if key not in tensors and key not in extras],
        )
        problems = [
            f"{kind} keys {keys}"
            for kind, keys in zip(("missing", "unexpected"), report, strict=True)
            if keys and strict
        ]
        given = {key: state_dict[key] for key in tensors if key in state_dict}
        for key, value in given.items():
            if not isinstance(value, Tensor | np.ndarray):
                problems.append(f"{key} is a {type(value).__name__}, not a tensor")
            elif tuple(value.shape) != tensors[key].shape:
                problems.append(f"{key} has shape {tuple(value.shape)}, not {tuple(tensors[key].shape)}")
        if problems:
            raise RuntimeError(f"Cannot load this state dict into {type(self).__name__}: {'; '.join(problems)}.")
        for path, owner in _distinct(modules):
            keys = {name: _joined(path, name) for name in owner._extra_keys}
            owner._load_extra_state({name: state_dict[key] for name, key in keys.items() if key in state_dict})
        for key, value in given.items():
            tensors[key].copy_(value)
        return report

    def extra_repr(self) -> str:
        """Describe the module's settings, for `repr`."""
        return ""

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._modules.items()]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *lines])).replace("\n", "\n  ")
        return f"{type(self).__name__}(\n  {body}\n)"
