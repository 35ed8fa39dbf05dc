"""Columns and tables of pandas, Arrow and Polars."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import kernelwire as kw
from support.tensors import assert_same

BIG = 2**53 + 1
ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)
VECTORS = pa.array(ROWS.tolist(), pa.list_(pa.float32(), 2))
MIXED = {"score": np.array([0.5, np.nan], "f4"), "seen": [True, False]}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *(
            (t, np.array([[0.5, 1], [np.nan, 0]], "f4"))
            for t in (pd.DataFrame(MIXED), pa.table(MIXED))
        ),
        (pl.DataFrame(MIXED), np.array([[0.5, 1], [np.nan, 0]], "f4")),
        (pd.DataFrame(ROWS), ROWS),
        (
            pd.DataFrame({"a": [1, BIG], "b": [True, False]}).convert_dtypes(),
            np.array([[1, 1], [BIG, 0]]),
        ),
        (pd.DataFrame([[1, 0.5]], columns=["same", "same"]), np.array([[1, 0.5]])),
        *(
            (pd.Series([BIG], dtype=d), np.array([BIG]))
            for d in ("Int64", "int64[pyarrow]", "category", object)
        ),
        (pd.Series({"rows": 1.0, "columns": 2.0}), np.array([1.0, 2.0])),
        (pl.Series([{"a": 1.0, "b": 2.0}]), np.array([[1.0, 2.0]])),
        (pd.array([True], "boolean"), np.array([True])),
        (pd.Index([1, 2], "UInt8"), np.array([1, 2], "u1")),
        (pd.Series([1, None], dtype="Float32"), np.array([1, np.nan], "f4")),
        (pd.Series([1, np.nan], dtype=object), np.array([1, np.nan])),
        (pd.Series(list(ROWS)), ROWS),
        (pa.array([1.0, None]), np.array([1, np.nan])),
        (pa.array([BIG, None])[:1], np.array([BIG])),
        (pa.array([7, 7]).dictionary_encode(), np.array([7, 7])),
        (VECTORS[1:], ROWS[1:]),
        (VECTORS[:0], ROWS[:0]),
        (pa.chunked_array([VECTORS[:1], VECTORS[1:]]), ROWS),
        (pa.FixedSizeListArray.from_arrays(VECTORS, 3), ROWS[None]),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS), ROWS),
        (pa.array([[1, 2], [3, BIG]]), np.array([[1, 2], [3, BIG]])),
        (pd.Series(pd.arrays.ArrowExtensionArray(VECTORS)), ROWS),
        (pl.Series(ROWS), ROWS),
        (pl.Series([[1, 2]]), np.array([[1, 2]])),
        ([pa.array([1, 2]), pd.Series([3, 4], dtype="Int64")], np.array([[1, 2], [3, 4]])),
    ],
)
def test_converted(k, value, expected):
    assert_same(k.permute(value, range(expected.ndim)), expected)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        *((pd.Series([BIG, None], dtype=d), "1 null") for d in ("Int64", "int64[pyarrow]", object)),
        (pd.Series([1, None], dtype="category"), "1 null"),
        (pd.array([True, None], "boolean"), "1 null"),
        (pa.array([BIG, None]), "1 null"),
        (pa.chunked_array([[1], [None, None]], pa.int8()), "2 nulls"),
        (pa.array([[1.0], None]), "1 null"),
        (pa.array([[1, None]], pa.list_(pa.int32(), 2)), "1 null"),
        (pa.RunEndEncodedArray.from_arrays([1, 2], [BIG, None]), "1 null"),
        (pl.Series([BIG, None]), "1 null"),
        (pl.Series([[1, None]]), "1 null"),
        ([pa.array([BIG, None])], "1 null"),
        (pa.array([[1], [2, 3]]), "from 1 to 2 items"),
        (pa.table({"a": [0.5], "id": pa.array([None], pa.int64())}), "column 'id': it has 1 null"),
        (pl.DataFrame({"id": [1, None]}), "column 'id': it has 1 null"),
        (pd.DataFrame({"id": pd.array([1, None], "Int64")}), "column 'id': it has 1 null"),
        (pd.DataFrame({"a": [0.5], "name": ["7"]}), "column 'name' holds neither"),
        (pd.DataFrame({"a": [0.5], "at": pd.to_datetime([0])}), "column 'at' holds neither"),
        (pd.DataFrame({"a": [0.5], "id": [BIG]}), "column 'id' has integers that float64 would"),
        (pa.table({"vectors": VECTORS}), "column 'vectors' holds lists"),
    ],
)
def test_refused(k, value, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        k.add(value, 1)
