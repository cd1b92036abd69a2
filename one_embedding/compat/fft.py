"""Discrete Fourier transforms."""

from ..ops.fourier import *
from ..ops.fourier import __all__ as __all__
