"""The tensors that a traced function takes from outside. Each travels once."""

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arrays import Input, address_of, as_array

_SAMPLES = 64


class Parameters:
    def __init__(self, copies: bool) -> None:
        """With `copies`, a large array is copied too."""
        self.values: list[Input | str] = []
        """A str is a resident tensor's name."""
        self._copies = copies
        self._known: dict[object, int] = {}
        self._samples: list[tuple[Array, bytes]] = []

    def add(self, value: Input | str) -> int:
        self.values.append(value)
        return len(self.values) - 1

    def place_of(self, argument: str, value: object) -> int:
        """The same at each use, unless the tensor was changed in between."""
        new = as_array(argument, value)
        # A view is known by its memory too, since `w.T` is a new object each time.
        keys = (id(value),) if new.array.base is None else (id(value), _place(new.array))
        for key in keys:
            if (at := self._known.get(key)) is not None and _same(self.values[at], new):
                return at
        # The function may go on to reuse a small buffer. A large one costs too much to copy.
        array = new.array
        if array.nbytes > wire.INLINE_BYTES and not self._copies:
            self._samples.append((array, _sample(array)))
        else:
            new = new._replace(array=np.array(array, array.dtype.newbyteorder("="), order="C"))
        self._known.update(dict.fromkeys(keys, at := self.add(new)))
        return at

    def check_unchanged(self) -> None:
        if any(_sample(array) != sample for array, sample in self._samples):
            raise InvalidArgument(
                "the function changed a large array after using it, and the array is read only "
                "when the call is sent; give each step a copy"
            )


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
    return a.tobytes() == b.astype(a.dtype, copy=False).tobytes()


def _sample(array: Array) -> bytes:
    return bytes(array.flat[:: array.size // _SAMPLES | 1].tobytes())
