"""`Graph`, and its settings."""

from . import block_config, graph_block, graph_config
from .block_config import GraphModule
from .graph import Graph

__all__ = ["Graph", "GraphModule", "block_config", "graph_block", "graph_config"]
