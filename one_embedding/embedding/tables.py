"""Options for tables and their initializers, and the checks that turn them into a table's specification."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ..core import dtypes
from ..store.errors import KeyTypeError, OptionError
from ..store.initializers import checked_initializer
from ..store.limits import MAX_DIM
from ..store.spec import KEY_SPACES, MAX_TABLES, TableSpec

Options = dict[str, Any]


def make_uniform_initializer(low: float = 0.0, high: float = 1.0) -> Options:
    """New rows are drawn uniformly between `low` and `high`."""
    return checked_initializer({"type": "uniform", "low": low, "high": high})


def make_normal_initializer(mean: float = 0.0, std: float = 1.0) -> Options:
    """New rows are drawn from a normal distribution."""
    return checked_initializer({"type": "normal", "mean": mean, "std": std})


def make_trunc_normal_initializer(mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Options:
    """New rows are drawn from a normal distribution limited to the absolute bounds `a` and `b`."""
    return checked_initializer({"type": "trunc_normal", "mean": mean, "std": std, "a": a, "b": b})


def make_constant_initializer(value: float) -> Options:
    """New rows hold one value."""
    return checked_initializer({"type": "constant", "value": value})


def make_column_options(initializer: Options) -> Options:
    """Describe one column of a multi-column table."""
    return {"initializer": initializer}


def make_table_options(param: Options | Sequence[Options]) -> Options:
    """Describe a table: by one initializer for all its columns, or by a list of `make_column_options`."""
    if isinstance(param, Mapping):
        return {"initializer": param}
    if isinstance(param, list | tuple):
        return {"columns": param}
    raise OptionError(f"make_table_options takes an initializer or a list of column options, but got {param!r}.")


make_table = make_table_options


def whole_number(name: str, value: Any, lowest: int, highest: int = 2**63 - 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not lowest <= int(value) <= highest:
        limits = f"of at least {lowest}" if highest == 2**63 - 1 and lowest >= 0 else f"from {lowest} to {highest}"
        raise OptionError(f"{name} must be an integer {limits}, but got {value!r}.")
    return int(value)


def key_type_name(key_type: Any) -> str:
    if key_type is not dtypes.int32 and key_type is not dtypes.int64:
        raise KeyTypeError(f"key_type must be one_embedding.int32 or one_embedding.int64, but got {key_type!r}.")
    return str(key_type._numpy.name)


def check_value_type(name: str, value_type: Any) -> None:
    if value_type is not dtypes.float32:
        raise KeyTypeError(f"{name} must be one_embedding.float32, but got {value_type!r}.")


def _column_initializers(table: Any, columns: int, default: Options) -> tuple[Options, ...]:
    if not isinstance(table, Mapping) or table.keys() - {"initializer", "columns"}:
        raise OptionError(f"Each of `tables` must come from make_table_options, but got {table!r}.")
    if "columns" not in table:
        return (checked_initializer(table.get("initializer", default)),) * columns
    if len(table["columns"]) != columns:
        raise OptionError(f"A table has {len(table['columns'])} columns, but embedding_dim lists {columns}.")
    if not all(isinstance(column, Mapping) and column.keys() <= {"initializer"} for column in table["columns"]):
        raise OptionError(
            f"Each of a table's columns must come from make_column_options, but got {table['columns']!r}."
        )
    return tuple(checked_initializer(column.get("initializer", default)) for column in table["columns"])


def table_spec(
    name: Any,
    embedding_dim: Any,
    key_type: Any,
    tables: Any,
    default_initializer: Any,
    padding_idx: Any,
    seed: Any,
    key_space: Any,
) -> TableSpec:
    if not isinstance(name, str) or not name:
        raise OptionError(f"name must be a string that is not empty, but got {name!r}.")
    dims = embedding_dim if isinstance(embedding_dim, list | tuple) else [embedding_dim]
    column_dims = tuple(whole_number("embedding_dim", dim, 1, MAX_DIM) for dim in dims)
    whole_number("embedding_dim", sum(column_dims), 1, MAX_DIM)
    if key_space not in KEY_SPACES:
        raise OptionError(f"key_space must be 'shared' or 'per_table', but got {key_space!r}.")
    tables = [{}] if tables is None else tables
    if not isinstance(tables, list | tuple) or not 1 <= len(tables) <= MAX_TABLES:
        raise OptionError(f"tables must be None, or a list of 1 to {MAX_TABLES} results of make_table_options.")
    default = (
        make_normal_initializer(0.0, 0.05) if default_initializer is None else checked_initializer(default_initializer)
    )
    limits = np.iinfo(key_type_name(key_type))
    return TableSpec(
        name,
        column_dims,
        tuple(_column_initializers(table, len(column_dims), default) for table in tables),
        key_type_name(key_type),
        key_space,
        None if padding_idx is None else whole_number("padding_idx", padding_idx, limits.min, limits.max),
        whole_number("seed", seed, -(2**63), 2**64 - 1),
    )
