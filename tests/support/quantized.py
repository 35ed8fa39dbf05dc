"""The bounds that docs/weights.md states, worked out in float64."""

import numpy as np

FORMATS = ("int8", "int4")


def group_largest(matrix):
    """For each element, the largest magnitude in its group of 32."""
    columns = matrix.shape[-1]
    magnitudes = np.abs(matrix.astype(np.float64))
    return np.maximum.reduceat(magnitudes, range(0, columns, 32), -1).repeat(32, -1)[..., :columns]


def assert_product(actual, x, weight, bias=0, result_roundoff=0):
    x, values = x.astype(np.float64), np.asarray(weight, np.float64)
    expected = x @ values.T + bias
    roundoff = (x.shape[-1] / 4 + 8) * 2.0**-24
    slack = group_largest(x) / 253.9 + np.abs(x) * roundoff
    bound = slack @ np.abs(values.T) + np.abs(expected) * (result_roundoff + 2.0**-23)
    assert actual.shape == expected.shape
    assert (np.abs(actual.astype(np.float64) - expected) <= bound).all()
