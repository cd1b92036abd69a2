"""OneFlow's other name for `block_config`."""

from .block_config import GraphModule

__all__ = ["GraphModule"]
