"""The operators, each beside its gradient, on one code path for NumPy and CuPy."""
