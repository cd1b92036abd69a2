"""Makes `oneflow` another name of this package."""

import importlib.abc
import importlib.machinery
import importlib.util
import sys
import types
from typing import Any

from ..core import devices

_ALIAS, _PACKAGE = "oneflow", __name__.partition(".")[0]


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if fullname.partition(".")[0] == _ALIAS and importlib.util.find_spec(_PACKAGE + fullname.removeprefix(_ALIAS)):
            return importlib.machinery.ModuleSpec(fullname, self)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        # An import gives what `sys.modules` holds afterwards, so there is one copy of each module and class.
        sys.modules[module.__name__] = importlib.import_module(_PACKAGE + module.__name__.removeprefix(_ALIAS))


def install(cpu: bool = False) -> None:
    """Make `import oneflow` give this package, submodules too. With `cpu`, the device "cuda" means the CPU."""
    package = sys.modules[_PACKAGE]
    if sys.modules.get(_ALIAS, package) is not package:
        raise RuntimeError("Another oneflow has been imported already. Call install() before any import of it.")
    if not any(isinstance(finder, _Alias) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Alias())
    sys.modules[_ALIAS], devices.cuda_means_cpu = package, cpu
