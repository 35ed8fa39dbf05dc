"""Prepared calls: small ones, whose form is encoded once and then joined to each call's bytes.

They travel as `Brief` messages. These are put together and taken apart by hand, since protobuf's
objects would take longer than all the rest of such a call.
"""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import MAX_RANK, Array, DType, Shape, is_supported
from kernelwire.inputs.arrays import Input, describe_form
from kernelwire.tracing.trace import Trace
from kernelwire.v1.kernels_pb2 import Brief, ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.wire.chunks import field_header

REQUEST_ID_BYTES = 24

_Layout: TypeAlias = tuple[DType, Shape, bool, DType | None]
"""An input's dtype, shape, `weak` and `counts_as`."""

_BRIEF, _DATA = ExchangeRequest.BRIEF_FIELD_NUMBER, Brief.DATA_FIELD_NUMBER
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

    def __init__(self, encoded: bytes) -> None:
        self.fits = len(encoded) <= wire.FORM_BYTES
        """Cleared once the server has found the outputs too large."""
        self.field = Brief(form=encoded).SerializeToString()
        self._last_reply = _ReplyForm(-1, b"", ())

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
        arrays, memory = [], bytearray(message)  # NumPy is twice as slow to view read-only bytes.
        for shape, dtype, offset in outputs:
            arrays.append(np.ndarray(shape, dtype, memory, offset).copy())
        return arrays

    def outputs(self, response: ExchangeResponse) -> list[Array] | None:
        """None if they would be too large, and so nothing has run."""
        if response.too_large:
            self.fits = False
            return None
        self._last_reply = reply = _reply_form(response.brief.form)
        pairs = zip(reply.outputs, response.brief.data, strict=True)
        return [np.ndarray(shape, dtype, data).copy() for (shape, dtype, _), data in pairs]


def encode(
    trace: Trace,
    inputs: Sequence[Array | Input | str],
    session: tuple[str, int],
    timeout: float | None,
    ids: Sequence[bytes],
) -> tuple[Form, bytes] | None:
    """The call's form and its message, if it is small and valid. `ids` are as in `Call`."""
    program = trace.function or trace.encoded or trace.program.SerializeToString()
    layouts: list[_Layout | str] = []
    data: list[bytes] = []
    room = wire.PREPARED_BYTES
    for value in inputs:
        if isinstance(value, np.ndarray):
            array = value
            layouts.append((array.dtype, array.shape, False, None))
        elif isinstance(value, Input):
            array = value.array
            layouts.append((array.dtype, array.shape, value.weak, value.counts_as))
        else:
            layouts.append(value)
            continue
        if (room := room - (nbytes := array.nbytes)) < 0:
            return None
        data += field_header(_DATA, nbytes), array.tobytes()
    if len(program) > wire.FORM_BYTES:
        return None
    form = _form(session, program, *layouts)
    if not (form and form.fits):
        return None
    if timeout is not None:
        data.append(_TIMEOUT.pack(_TIMEOUT_TAG, timeout))
    if ids:
        data += _REQUEST_ID, _SETTLED.join(ids)
    brief = form.field + b"".join(data)
    return form, field_header(_BRIEF, len(brief)) + brief


def pieces_for(
    session: tuple[str, int], program: bytes, writes: bool, *layouts: Any
) -> tuple[Form, list[bytes]] | None:
    """As `encode`, for arrays of these dtypes and shapes in turn, and one settled id.

    The odd pieces are left for the arrays' bytes, and then for a write's two ids.
    """
    pairs = list(zip(layouts[::2], layouts[1::2], strict=True))
    sizes = [dtype.itemsize * math.prod(shape) for dtype, shape in pairs]
    if not pairs or sum(sizes) > wire.PREPARED_BYTES or len(program) > wire.FORM_BYTES:
        return None
    if not (form := _form(session, program, *[(*pair, False, None) for pair in pairs])):
        return None
    headers = [field_header(_DATA, size) for size in sizes] + [_REQUEST_ID, _SETTLED] * writes
    length = len(form.field) + sum(map(len, headers)) + sum(sizes) + 2 * REQUEST_ID_BYTES * writes
    headers[0] = field_header(_BRIEF, length) + form.field + headers[0]
    return form, [piece for header in headers for piece in (header, b"")]


@functools.lru_cache(256)
def _form(session: tuple[str, int], program: bytes | str, *layouts: _Layout | str) -> Form | None:
    """A str is the name of a function, or of a resident tensor."""
    request = RunRequest(session=session[0], incarnation=session[1])
    if isinstance(program, str):
        request.function = program
    else:
        request.program.ParseFromString(program)
    for layout in layouts:
        if isinstance(layout, str):
            request.inputs.add().ref.name = layout
        elif _travels_as_it_is(layout[0], layout[1]):
            describe_form(request.inputs.add(), *layout)
        else:
            return None
    return Form(request.SerializeToString())


def _travels_as_it_is(dtype: DType, shape: Shape) -> bool:
    return dtype.isnative and is_supported(dtype) and len(shape) <= MAX_RANK


@functools.lru_cache(256)
def _reply_form(encoded: bytes) -> _ReplyForm:
    """As protobuf would encode the reply. One that is encoded another way is parsed each time."""
    start = Brief(form=encoded).SerializeToString()
    end, outputs = len(start), []
    for tensor in RunResponse.FromString(encoded).outputs:
        shape, dtype = tuple(tensor.shape), wire.dtype_numbered(tensor.dtype)
        nbytes = dtype.itemsize * math.prod(shape)
        end += len(field_header(_DATA, nbytes)) + nbytes
        outputs.append((shape, dtype, end - nbytes))
    header = field_header(ExchangeResponse.BRIEF_FIELD_NUMBER, end)
    shifted = [(shape, dtype, len(header) + at) for shape, dtype, at in outputs]
    return _ReplyForm(len(header) + end, header + start, shifted)
