"""The source of random numbers."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

from ..kernels import capture
from ..transport.world import WORLD
from . import devices, dtypes, locality
from .base import TensorBase, wrap

if TYPE_CHECKING:
    from .._tensor import Tensor


__all__ = [
    "Generator", "default_generator", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state",
]  # fmt: skip
_STATE_BYTES = 80


def _unpredictable_seed() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


class Generator:
    """A stream of random numbers that is independent of the default one."""

    def __init__(self, device: devices.DeviceLike | None = None) -> None:
        self.device = devices.device("cpu" if device in (None, "auto") else device)  # a stream serves every device
        self._seed = _unpredictable_seed()
        self._stream: np.random.Generator | None = None

    @property
    def _numbers(self) -> np.random.Generator:
        """Made on first use, so that importing the package does not import NumPy's generators."""
        if self._stream is None:
            self._stream = np.random.default_rng(self._seed)
        return self._stream

    def manual_seed(self, seed: int) -> Generator:
        """Start the stream of a seed."""
        self._seed = int(seed) % 2**64
        self._stream = np.random.default_rng(self._seed)
        return self

    def seed(self) -> int:
        """Start again from an unpredictable seed, and return it."""
        return self.manual_seed(_unpredictable_seed())._seed

    def initial_seed(self) -> int:
        """Return the seed that the stream started from."""
        return self._seed

    def get_state(self) -> Tensor:
        """Return the position in the stream, as a uint8 tensor."""
        state = self._numbers.bit_generator.state
        fields = self._seed, state["state"]["state"], state["state"]["inc"], state["has_uint32"], state["uinteger"]
        return wrap(np.frombuffer(b"".join(field.to_bytes(16, "little") for field in fields), np.uint8).copy())

    def set_state(self, state: Tensor) -> Generator:
        """Go back to a position from `get_state`."""
        if not isinstance(state, TensorBase) or state.dtype is not dtypes.uint8:
            raise TypeError(f"set_state: expected the uint8 tensor from get_state(), but got {state!r}.")
        if state.shape != (_STATE_BYTES,):
            raise RuntimeError(f"set_state: a state has {_STATE_BYTES} bytes, but got the shape {tuple(state.shape)}.")
        seed, position, step, has_half, half = (
            int.from_bytes(part, "little") for part in state.numpy().reshape(-1, 16)
        )
        self.manual_seed(seed)._numbers.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": position, "inc": step},
            "has_uint32": has_half,
            "uinteger": half,
        }
        return self


default_generator = Generator()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator. Embedding tables have their own `seed` argument instead."""
    return default_generator.manual_seed(seed)


def initial_seed() -> int:
    """Return the default generator's seed."""
    return default_generator.initial_seed()


def seed() -> int:
    """Give the default generator an unpredictable seed, and return it."""
    return default_generator.seed()


def get_rng_state() -> Tensor:
    """Return the default generator's position, as a uint8 tensor."""
    return default_generator.get_state()


def set_rng_state(state: Tensor) -> None:
    """Take the default generator back to a position from `get_rng_state`."""
    default_generator.set_state(state)


def numbers(generator: Generator | None) -> np.random.Generator:
    """Return the stream to draw from. For a global result, ranks share one stream or each get a distinct one."""
    capture.refuse("draws random numbers")
    stream = (generator or default_generator)._numbers
    if WORLD.size == 1 or locality.state.draws is None:
        return stream
    if locality.state.draws == "own":  # even if all ranks were given one seed
        return np.random.default_rng([int(stream.integers(2**63)), WORLD.rank])
    first = WORLD.all_gather_object("drawing a global tensor", stream)[0]
    return stream if first.bit_generator.state == stream.bit_generator.state else first
