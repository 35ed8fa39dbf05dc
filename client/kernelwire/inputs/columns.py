"""Columns and tables of pandas, Arrow and Polars, none of which the SDK depends on.

Left to NumPy, a null turns integers into floats, and mixed or nullable columns become objects.
"""

import functools
import importlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kernelwire import dtypes
from kernelwire.dtypes import Array
from kernelwire.errors import show_name

FromRows = Callable[[list[Any]], Array]
"""Converts a column's Python objects."""


def is_columnar(value: Any) -> bool:
    return _library(value) is not None and hasattr(value, "__array__") and hasattr(value, "__len__")


def to_array(value: Any, from_rows: FromRows) -> Array:
    library = _library(value)
    if not hasattr(type(value), "columns"):
        return _column(library, value, from_rows)
    if library == "pandas":
        if len(kinds := set(value.dtypes)) == 1 and _is_plain(*kinds):
            return np.asarray(value)  # Perhaps without a copy.
        named = value.items()
    elif library == "pyarrow":
        named = zip(value.column_names, value.columns, strict=True)
    else:
        named = zip(value.columns, value.get_columns(), strict=True)
    return _table(library, named, len(value), from_rows)


def _library(value: Any) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((name for name in packages if name in ("pandas", "pyarrow", "polars")), None)


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtypes.is_supported(dtype)


def _table(
    library: str | None, named: Iterable[tuple[Any, Any]], length: int, from_rows: FromRows
) -> Array:
    labels, arrays = [], []
    for name, column in named:
        labels.append(f"its column {show_name(str(name))}")
        try:
            arrays.append(array := _column(library, column, from_rows))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{labels[-1]}: {error}") from None
        if not dtypes.is_supported(array.dtype):
            raise ValueError(f"{labels[-1]} holds neither numbers nor bools; drop or encode it")
        if array.ndim > 1:
            raise ValueError(f"{labels[-1]} holds lists; pass that column by itself")
    dtype = functools.reduce(np.promote_types, [a.dtype for a in arrays] or [dtypes.FLOAT64])
    table = np.empty((len(arrays), length), dtype)
    for label, array, converted in zip(labels, arrays, table, strict=True):
        converted[:] = array
        with np.errstate(invalid="ignore"):
            if array.dtype.kind in "iu" and (converted.astype(array.dtype) != array).any():
                raise ValueError(f"{label} has integers that {dtype} would round; cast it first")
    return table.T


def _column(library: str | None, column: Any, from_rows: FromRows) -> Array:
    if library == "pyarrow":
        return _arrow_column(column)
    if library == "polars":
        nulls, floats = column.null_count(), column.dtype.is_float()
        if hasattr(column.dtype, "inner"):
            return _arrow_column(column.to_arrow())
    elif hasattr(column.dtype, "pyarrow_dtype"):
        return _arrow_column(getattr(column, "array", column).__arrow_array__())
    elif _is_plain(column.dtype):
        return np.asarray(column)
    else:
        values = getattr(column.dtype, "categories", column).dtype
        nulls, floats = int(column.isna().sum()), values.kind == "f"
        if values.kind == "O" and nulls:  # There, pandas counts a NaN as a null.
            nulls = sum(not isinstance(item, float) for item in column[column.isna()])
        if hasattr(values, "numpy_dtype") and (floats or not nulls):
            options = {"na_value": np.nan} if nulls else {}
            return np.asarray(column.to_numpy(values.numpy_dtype, **options))
    _check_nulls(nulls, floats)
    array = np.asarray(column)
    return from_rows(array.tolist()) if array.dtype == object else array


def _arrow_column(column: Any) -> Array:
    if hasattr(column, "combine_chunks"):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if hasattr(column, "dictionary_decode"):
        column = column.dictionary_decode()
    if hasattr(column, "run_ends"):
        column = importlib.import_module("pyarrow.compute").run_end_decode(column)
    _check_nulls(column.null_count, str(column.type) in ("halffloat", "float", "double"))
    if hasattr(column, "to_numpy_ndarray"):  # A fixed-shape tensor.
        _arrow_column(column.storage)
        return np.asarray(column.to_numpy_ndarray())
    if not hasattr(column, "value_lengths"):
        return np.asarray(column)
    lengths = np.unique(column.value_lengths())
    if lengths.size > 1:
        raise ValueError(f"its lists have from {lengths[0]} to {lengths[-1]} items; pad them")
    width = lengths[0] if lengths.size else getattr(column.type, "list_size", 0)
    items = _arrow_column(column.flatten())
    return items.reshape(len(column), width, *items.shape[1:])


def _check_nulls(count: int, floats: bool) -> None:
    """Among floats a null is a NaN, as pandas and Arrow themselves convert it."""
    if count and not floats:
        raise ValueError(f"it has {count} null{'s' * (count > 1)}; fill or drop them first")
