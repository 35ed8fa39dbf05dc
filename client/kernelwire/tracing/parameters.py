"""The tensors that a traced function takes from outside. Each travels once."""

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arrays import Input, address_of, as_array

_SAMPLES = 64


class Parameters:
    def __init__(self) -> None:
        self.values: list[Input | str] = []
        """A str is a resident tensor's name."""
        self._copies = False
        self._samples: list[tuple[Array, bytes]] = []
        self._known: dict[object, int] = {}

    def add(self, value: Input | str) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def start_copying(self) -> None:
        """The user's code runs next, and may change an array after it has used it."""
        if not self._copies:
            arrays = (each.array for each in self.values if isinstance(each, Input))
            self._samples = [(a, _sample(a)) for a in arrays if a.nbytes > wire.INLINE_BYTES]
        self._copies = True

    def check_unchanged(self) -> None:
        """Large arguments are read where they lie, once the call is sent."""
        if any(_sample(array) != sample for array, sample in self._samples):
            raise InvalidArgument("the function changed an array that is its argument; pass a copy")

    def place_of(self, argument: str, value: object) -> int:
        """The same at each use, unless the tensor was changed in between."""
        new = as_array(argument, value)
        # A view is known by its memory too, since `w.T` is a new object each time.
        keys = (id(value),) if new.array.base is None else (id(value), _place(new.array))
        for key in keys:
            if (at := self._known.get(key)) is not None and _same(self.values[at], new):
                return at
        array = new.array
        if self._copies or array.nbytes <= wire.INLINE_BYTES:
            new = new._replace(array=np.array(array, array.dtype.newbyteorder("="), order="C"))
        self._known.update(dict.fromkeys(keys, at := self.add(new)))
        return at


def _place(array: Array) -> object:
    return address_of(array), array.shape, array.strides


def _same(sent: Input | str, new: Input) -> bool:
    if isinstance(sent, str):
        return False
    a, b = sent.array, new.array
    # `np.dtype` takes None for float64.
    alike = (sent.weak, sent.counts_as is None) == (new.weak, new.counts_as is None)
    same_form = (a.dtype.type, a.shape, sent.counts_as) == (b.dtype.type, b.shape, new.counts_as)
    if not (alike and same_form):
        return False
    if a.nbytes > wire.INLINE_BYTES and (a.dtype, _place(a)) == (b.dtype, _place(b)):
        return True
    bits = f"u{a.itemsize}"
    return np.array_equal(a.view(bits), b.astype(a.dtype, copy=False).view(bits))


def _sample(array: Array) -> bytes:
    return bytes(array.flat[:: array.size // _SAMPLES | 1].tobytes())
