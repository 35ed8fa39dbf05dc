"""Prepared calls: small ones, whose form is encoded once and then joined to each call's bytes.

They travel as `Brief` messages. These are put together and taken apart by hand, since protobuf's
objects would take longer than all the rest of such a call.
"""

import functools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import Array, DType, Shape
from kernelwire.inputs.arrays import describe_form
from kernelwire.tracing.trace import Trace
from kernelwire.v1.kernels_pb2 import Brief, ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.wire.chunks import field_header

REQUEST_ID_BYTES = 24

_Layout: TypeAlias = tuple[DType, Shape, bool, DType | None]
"""An input's dtype, shape, `weak` and `counts_as`."""

_TIMEOUT = struct.Struct("<Bd")
_TIMEOUT_TAG = Brief.TIMEOUT_FIELD_NUMBER << 3 | 1
_REQUEST_ID = field_header(Brief.REQUEST_ID_FIELD_NUMBER, REQUEST_ID_BYTES)
_SETTLED = field_header(Brief.SETTLED_FIELD_NUMBER, REQUEST_ID_BYTES)


class _ReplyForm(NamedTuple):
    """A reply that has this size and this prefix has these outputs."""

    size: int
    prefix: bytes
    outputs: Sequence[tuple[Shape, DType, int]]
    """Each with the offset of its elements."""


class Form:
    """What repeats from call to call: the program, the session and the inputs' layouts."""

    chunked = ()

    def __init__(self, encoded: bytes, sizes: Sequence[int]) -> None:
        self.fits = len(encoded) <= wire.FORM_BYTES
        """Cleared once the server has found the outputs too large."""
        self._start = field_header(Brief.FORM_FIELD_NUMBER, len(encoded)) + encoded
        self._data_headers = [field_header(Brief.DATA_FIELD_NUMBER, size) for size in sizes]
        self._last_reply = _ReplyForm(-1, b"", ())

    def encode(self, arrays: list[Array], timeout: float | None, ids: Sequence[bytes]) -> bytes:
        """A write has `ids`: its request id, and then those that are settled."""
        pieces = [self._start]
        for position, array in enumerate(arrays):
            pieces += self._data_headers[position], array.tobytes()
        if timeout is not None:
            pieces.append(_TIMEOUT.pack(_TIMEOUT_TAG, timeout))
        if ids:
            pieces += _REQUEST_ID, _SETTLED.join(ids)
        brief = b"".join(pieces)
        return field_header(ExchangeRequest.BRIEF_FIELD_NUMBER, len(brief)) + brief

    def upload(self) -> None:
        """All of a prepared call is in its first message."""

    def close(self) -> None:
        """It holds nothing of a call's."""

    def outputs_at_hand(self, message: bytes) -> list[Array] | None:
        """None unless it is a good reply."""
        size, prefix, outputs = self._last_reply
        if len(message) != size or not message.startswith(prefix):
            response = ExchangeResponse.FromString(message)
            return self.outputs(response) if response.HasField("brief") else None
        return [np.ndarray(shape, dtype, message, at).copy() for shape, dtype, at in outputs]

    def outputs(self, response: ExchangeResponse) -> list[Array] | None:
        """None if they would be too large, and so nothing has run."""
        if response.too_large:
            self.fits = False
            return None
        self._last_reply = reply = _reply_form(response.brief.form)
        pairs = zip(reply.outputs, response.brief.data, strict=True)
        return [np.ndarray(shape, dtype, data).copy() for (shape, dtype, _), data in pairs]


def form_of(trace: Trace, session_id: str, incarnation: int) -> tuple[Form, list[Array]] | None:
    """The call's form and the arrays that fill it, if it is small."""
    program = trace.function or trace.program.SerializeToString()
    if len(program) > wire.FORM_BYTES:
        return None
    layouts: list[_Layout | str] = []
    arrays, nbytes = [], 0
    for value in trace.inputs:
        if isinstance(value, str):
            layouts.append(value)
        else:
            array, weak, counts_as = value
            layouts.append((array.dtype, array.shape, weak, counts_as))
            arrays.append(array)
            nbytes += array.nbytes
    form = (
        _form(session_id, incarnation, program, *layouts) if nbytes <= wire.PREPARED_BYTES else None
    )
    return (form, arrays) if form and form.fits else None


@functools.lru_cache(256)
def _form(
    session_id: str, incarnation: int, program: bytes | str, *layouts: _Layout | str
) -> Form | None:
    """A str is the name of a function, or of a resident tensor."""
    request, sizes = RunRequest(session=session_id, incarnation=incarnation), []
    if isinstance(program, str):
        request.function = program
    else:
        request.program.ParseFromString(program)
    for layout in layouts:
        if isinstance(layout, str):
            request.inputs.add().ref.name = layout
        elif layout[0].isnative:
            describe_form(request.inputs.add(), *layout)
            sizes.append(layout[0].itemsize * math.prod(layout[1]))
        else:
            return None
    return Form(request.SerializeToString(), sizes)


@functools.lru_cache(256)
def _reply_form(encoded: bytes) -> _ReplyForm:
    """As protobuf would encode the reply. One that is encoded another way is parsed each time."""
    start = Brief(form=encoded).SerializeToString()
    end, outputs = len(start), []
    for tensor in RunResponse.FromString(encoded).outputs:
        shape, dtype = tuple(tensor.shape), wire.dtype_numbered(tensor.dtype)
        nbytes = dtype.itemsize * math.prod(shape)
        end += len(field_header(Brief.DATA_FIELD_NUMBER, nbytes)) + nbytes
        outputs.append((shape, dtype, end - nbytes))
    header = field_header(ExchangeResponse.BRIEF_FIELD_NUMBER, end)
    shifted = [(shape, dtype, len(header) + at) for shape, dtype, at in outputs]
    return _ReplyForm(len(header) + end, header + start, shifted)
