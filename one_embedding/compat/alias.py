"""Makes `oneflow` another name of this package."""

import sys

from .._aliases import add_aliases
from ..core import devices

_ALIAS, _PACKAGE = "oneflow", __name__.partition(".")[0]


def install(cpu: bool = False) -> None:
    """Make `import oneflow` give this package, submodules too. With `cpu`, the device "cuda" means the CPU."""
    package = sys.modules[_PACKAGE]
    if sys.modules.get(_ALIAS, package) is not package:
        raise RuntimeError("Another oneflow has been imported already. Call install() before any import of it.")
    add_aliases({_ALIAS: _PACKAGE})
    sys.modules[_ALIAS], devices.cuda_means_cpu = package, cpu
