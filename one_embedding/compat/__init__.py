"""Running programs that were written for OneFlow.

OneFlow's thin namespaces are here too. The package's top gives them their public names, such as `one_embedding.env`.
"""

from .alias import install

__all__ = ["install"]
