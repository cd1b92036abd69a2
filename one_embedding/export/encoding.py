"""How an LMDB or serving export stores a row's weights.

    float32   the weights as they are
    int8      a float32 scale, then one byte for each weight, padded to whole words of four bytes

Encoded rows travel in float32 arrays either way, so the code that sorts and merges rows need not know the encoding.
"""

import numpy as np

ENCODINGS = ("float32", "int8")


def stored_width(dim: int, encoding: str) -> int:
    """Return the size of an encoded row, in words of four bytes."""
    return dim if encoding == "float32" else 1 + (dim + 3) // 4


def encode(weights: np.ndarray, encoding: str) -> np.ndarray:
    if encoding == "float32":
        return weights
    dim = weights.shape[1]
    scales = np.abs(weights).max(1, keepdims=True) / np.float32(127)
    if not np.isfinite(scales).all():
        raise ValueError("The table has weights that are not finite, which int8 cannot hold.")
    words = np.zeros((len(weights), stored_width(dim, encoding)), np.float32)
    words[:, :1] = scales
    words.view(np.int8)[:, 4 : 4 + dim] = np.rint(weights / np.where(scales > 0, scales, 1)).clip(-127, 127)
    return words


def decode(words: np.ndarray, dim: int, encoding: str) -> np.ndarray:
    if encoding == "float32":
        return words
    return words.view(np.int8)[:, 4 : 4 + dim] * words[:, :1]
