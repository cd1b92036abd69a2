"""Modules that hold other modules, or parameters."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from ..._tensor import Tensor
from ..module import Module
from ..parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]  # fmt: skip


class _Container(Module):
    _holds_modules = True

    @property
    def _items(self) -> dict[str, Any]:
        return self._modules if self._holds_modules else self._parameters

    def _put(self, name: str, value: Any) -> None:
        if self._holds_modules:
            self.add_module(name, value)
        else:
            self.register_parameter(name, Parameter(value) if type(value) is Tensor else value)

    def __len__(self) -> int:
        return len(self._items)


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        part = type(self)()
        part._refill(list(self)[index])
        return part

    def __setitem__(self, index: int, value: Any) -> None:
        self._put(list(self._items)[index], value)

    def __delitem__(self, index: int | slice) -> None:
        values = list(self)
        del values[index]
        self._refill(values)

    def _refill(self, values: list[Any]) -> None:
        self._items.clear()
        self.extend(values)

    def append(self, value: Any) -> Self:
        self._put(str(len(self)), value)
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        for value in list(values):
            self.append(value)
        return self

    def insert(self, index: int, value: Any) -> None:
        *values, checked = self.append(value)
        values.insert(index, checked)
        self._refill(values)

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._put(key, value)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def update(self, entries: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> None:
        for key, value in dict(entries).items():
            self[key] = value


class Sequential(_List):
    """Calls modules in turn. Takes the modules, or one dict that names them."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        for name, module in args[0].items() if len(args) == 1 and isinstance(args[0], Mapping) else enumerate(args):
            self._put(str(name), module)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())


class ModuleDict(_Dict):
    """A dict whose modules are registered."""

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterList(_List):
    """A list whose parameters are registered."""

    _holds_modules = False

    def __init__(self, parameters: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(parameters or ())


class ParameterDict(_Dict):
    """A dict whose parameters are registered."""

    _holds_modules = False

    def __init__(self, parameters: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.update(parameters or {})
