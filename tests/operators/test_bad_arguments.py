"""A wrong call is refused with a message that names the operator and the argument."""

import numpy as np
import pytest

import kernelwire as kw
from kernelwire_server import local

X = np.zeros((2, 3), np.float32)
CUBE = np.zeros((8, 3, 4), np.float32)

REFUSED = [
    ("slice_copy", (X, 2), r"dim is 2 and input is \[2, 3\]; dim must be from -2 to 1"),
    ("slice_copy", (X, 0, 0, 1, 0), "step is 0"),
    ("slice_copy", (X, 0, 0, 1, -1), "step is -1"),
    ("slice_copy", (np.float32(1),), "input has rank 0"),
    ("narrow_copy", (X, 1, 4, 0), "start is 4"),
    ("narrow_copy", (X, 1, 1, 2**63 - 1), "length is 9223372036854775807"),
    ("select_copy", (X, 0, 2**62), "index 4611686018427387904 is out of range"),
    ("slice_scatter", (X, X, 1, 0, 2), r"src is \[2, 3\] and the slice of input is \[2, 2\]"),
    ("index", (X, (0, 0, 0)), "3 subscripts"),
    ("index", (X, (..., ...)), "one ellipsis"),
    ("index", (X, (None,) * 15), "17 dimensions"),
    ("cumsum", (X, -3), "dim is -3"),
    (
        "bmm",
        (CUBE, np.zeros((8, 5, 2), "f4")),
        r"last size \(4\) must equal mat2's middle size \(5",
    ),
    ("bmm", (CUBE, np.zeros((1, 4, 2), "f4")), "batch"),
    ("bmm", (X, X), "3 dimensions"),
    ("bmm", (CUBE > 0, np.zeros((8, 4, 1), bool)), "input is bool"),
    ("matmul", (X, np.zeros((3, 1))), "input is float32 and other is float64"),
    ("where", (X, X, X), "condition is float32"),
    ("where", (X > 0, X, X.T), r"other is \[3, 2\]; they don't broadcast"),
    ("where", (X > 0, X.astype("u1"), 300), "other is 300, which uint8 can't hold"),
    ("sub", (X > 0, X), "bool"),
    ("add", (X.astype("u2"), 1), "uint16"),
    ("add", (X, "text"), "other is of type str"),
    ("add", (X, None), "other is of type NoneType"),
    ("add", (X, [[1], [1, 2]]), "other can't be read"),
    ("add", (X, 2**64), "other is of type int"),
    ("add", (X.astype(complex), 1), "input is complex128"),
    ("add", (np.ma.masked_equal(X, 0), 1), "masked"),
    ("cumsum", (np.zeros((1,) * 17), 0), "input has 17 dimensions"),
    ("permute", (X, (0, 0)), "dims is"),
    ("reshape", (X, (4, -1)), "shape is"),
    ("reshape", (X, (-1, -1)), "shape is"),
    ("reshape", (X[:0], (0, 2**62, 2**62)), "overflows"),
    ("softmax", (X.astype("i4"), 0), "input is int32"),
    ("topk", (X, 4), "k is 4"),
]


@pytest.mark.parametrize(("operator", "arguments", "message"), REFUSED)
def test_refused(k, operator, arguments, message):
    for where in (k, local):
        with pytest.raises(kw.InvalidArgument, match=f"^{operator}: .*{message}") as caught:
            getattr(where, operator)(*arguments)
        assert isinstance(caught.value, ValueError)
        assert caught.value.code.name == "INVALID_ARGUMENT"
    assert k.add(1, 2) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 1.5}, "dim is of type float"),
        ({"dim": 2**70}, "dim is out"),
        ({"dtype": "c8"}, "dtype"),
    ],
)
def test_an_option_of_the_wrong_type(k, options, message):
    with pytest.raises(kw.InvalidArgument, match=message):
        k.cumsum(X, **{"dim": 0} | options)


def test_a_tiny_request_for_terabytes_is_refused(k):
    column = np.zeros((20_000, 1, 1), np.float32)
    with pytest.raises(kw.ResourceExhausted, match=r"^where: .*TiB.*--memory-limit"):
        k.where(column > 0, column.reshape(1, -1, 1), column.reshape(1, 1, -1))
