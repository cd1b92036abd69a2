"""The source of random numbers."""

import secrets

import numpy as np

from . import devices


class Generator:
    """A stream of random numbers that is independent of the default one."""

    def __init__(self, device: devices.DeviceLike | None = None) -> None:
        self.device = devices.device(device or "cpu")
        self.seed()

    def manual_seed(self, seed: int) -> "Generator":
        self._seed = int(seed) % 2**64
        self._numbers = np.random.default_rng(self._seed)
        return self

    def seed(self) -> int:
        """Start again from an unpredictable seed, and return it."""
        return self.manual_seed(secrets.randbits(63))._seed

    def initial_seed(self) -> int:
        return self._seed


_default = Generator()


def manual_seed(seed: int) -> Generator:
    """Seed the default generator. Embedding tables have their own `seed` argument instead."""
    return _default.manual_seed(seed)


def initial_seed() -> int:
    """Return the default generator's seed."""
    return _default.initial_seed()


def numbers(generator: Generator | None) -> np.random.Generator:
    return (generator or _default)._numbers
