"""The settings of one module in a Graph, and the handle through which a Graph's code reaches them."""

from collections.abc import Iterator
from typing import Any, cast

from ...core.placements import Placement
from ..module import Module

__all__ = ["BlockConfig", "GraphModule"]


class BlockConfig:
    """A module's `config`, as an attribute of a Graph."""

    def __init__(self) -> None:
        self._recomputes = False
        self.stage_id: int | None = None

    @property
    def activation_checkpointing(self) -> bool:
        """Whether the module keeps only its inputs for backward, and then runs again."""
        return self._recomputes

    @activation_checkpointing.setter
    def activation_checkpointing(self, wanted: bool) -> None:
        self._recomputes = bool(wanted)

    def set_stage(self, stage_id: int | None = None, placement: Placement = None) -> None:
        """Only a hint, which changes nothing: there is no pipelining."""
        self.stage_id = stage_id


GraphModule = BlockConfig


class Block:
    """Stands for a module, and adds `config`, `origin`, and `to(GraphModule)` or `to(Module)` for the same two."""

    origin: Module
    _configs: dict[Module, BlockConfig]

    def __init__(self, module: Module, configs: dict[Module, BlockConfig]) -> None:
        vars(self).update(origin=module, _configs=configs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.origin)  # for isinstance

    @property
    def config(self) -> Any:
        return getattr(self.origin, "config", None) or self.to(BlockConfig)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        if args and args[0] is BlockConfig:
            return self._configs.setdefault(self.origin, BlockConfig())
        return self.origin if args and args[0] is Module else self._handle(self.origin.to(*args, **kwargs))

    def _handle(self, value: Any) -> Any:
        return Block(value, self._configs) if isinstance(value, Module) else value

    def modules(self) -> Iterator["Block"]:
        return map(self._handle, self.origin.modules())

    def children(self) -> Iterator["Block"]:
        return map(self._handle, self.origin.children())

    def __getattr__(self, name: str) -> Any:
        return self._handle(getattr(self.origin, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.origin, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._handle(cast(Any, self.origin)[key])

    def __iter__(self) -> Iterator[Any]:
        return map(self._handle, cast(Any, self.origin))

    def __len__(self) -> int:
        return len(cast(Any, self.origin))

    def __bool__(self) -> bool:
        return bool(self.origin)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.origin(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self.origin)
