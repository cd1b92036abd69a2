"""Where CuPy's dtypes differ from NumPy's."""


def as_cupy_would(function, args, kwargs):
    return function(*args, **kwargs)
