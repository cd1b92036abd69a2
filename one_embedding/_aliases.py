"""Second names for modules. An alias gives the very module that it stands for, and so do its submodules."""

import importlib.machinery
import importlib.util
import sys
import types
from typing import Any

_targets: dict[str, str] = {}


def _target_of(name: str) -> str | None:
    for alias, target in _targets.items():
        if name == alias or name.startswith(f"{alias}."):
            return target + name.removeprefix(alias)
    return None


def _exists(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:  # its parent is someone else's, who has put it under the alias
        return False


class _Finder:
    """A finder and its loader. The base classes in `importlib.abc` are left out because they are slow to import."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        real_name = _target_of(fullname)
        if real_name is None or not _exists(real_name):
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(fullname, loader, loader_state=real_name)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """Let Python make a placeholder, which `exec_module` replaces."""

    def exec_module(self, module: types.ModuleType) -> None:
        # An import gives what `sys.modules` holds afterwards, so there is one copy of each module and class.
        assert module.__spec__ is not None
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)


_FINDER = _Finder()


def add_aliases(targets: dict[str, str]) -> None:
    """Make an import of each key give the module that its value names. Nothing is imported yet."""
    _targets.update(targets)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)  # first, or Python would load a second copy of an aliased package's submodule
