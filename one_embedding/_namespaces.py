"""The public names of a module that gathers them from others."""

import types
from typing import Any


def public_names(namespace: dict[str, Any], *submodules: str) -> list[str]:
    """List what a namespace has imported, less the modules other than those named."""
    hidden = [name for name, value in namespace.items() if isinstance(value, types.ModuleType) or value is public_names]
    return sorted([*submodules, *(name for name in namespace if name not in hidden and not name.startswith("_"))])
