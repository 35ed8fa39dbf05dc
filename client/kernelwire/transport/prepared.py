"""Prepared calls, whose form is encoded once and then joined to each call's bytes or segments.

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
from kernelwire.transport.same_host.arena import Arena
from kernelwire.transport.same_host.call_segments import CallSegments, Range
from kernelwire.v1.kernels_pb2 import Brief, ExchangeRequest, ExchangeResponse
from kernelwire.v1.program_pb2 import RunRequest, RunResponse
from kernelwire.v1.tensor_pb2 import SharedRange
from kernelwire.wire.chunks import field_header

REQUEST_ID_BYTES = 24

_Layout: TypeAlias = tuple[DType, Shape, bool, DType | None, bool]
"""An input's dtype, shape, `weak` and `counts_as`, and whether it is in a segment."""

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
    shared: Sequence[SharedRange | None] = ()
    """For each output, where it is if it is not in the reply."""


class Form:
    """What repeats from call to call: the program, the session and the inputs' layouts."""

    def __init__(self, encoded: bytes) -> None:
        self.fits = True
        """Cleared once the server has found the outputs too large for a reply."""
        self.field = Brief(form=encoded).SerializeToString()
        self._last_reply = _ReplyForm(-1, b"", ())

    def upload(self) -> None:
        """All of a prepared call is in its first message."""

    def close(self) -> None:
        """It holds nothing of a call's."""

    def outputs_at_hand(self, message: bytes) -> list[Array] | None:
        """None unless it is a good reply."""
        size, prefix, outputs, _ = self._last_reply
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


class SharedForm:
    """A prepared call that has segments, for its large inputs or outputs."""

    def __init__(self, segments: CallSegments) -> None:
        self._segments = segments
        self.close = segments.close

    def upload(self) -> None:
        """Its inputs are in place already."""

    def outputs_at_hand(self, message: bytes) -> list[Array] | None:
        """None unless it is a good reply, which names no segment that must be asked for."""
        response = ExchangeResponse.FromString(message)
        for where in _reply_form(response.brief.form).shared:
            if where and where.segment not in self._segments.spare:
                return None
        return self.outputs(response) if response.HasField("brief") else None

    def outputs(self, response: ExchangeResponse) -> list[Array] | None:
        """None if the server had no segment for them, and so nothing has run."""
        reply, data = _reply_form(response.brief.form), iter(response.brief.data)
        arrays = [
            self._segments.output(dtype, shape, where)
            if where
            else np.ndarray(shape, dtype, next(data)).copy()
            for (shape, dtype, _), where in zip(reply.outputs, reply.shared, strict=True)
        ]
        self._segments.take_back()
        return None if response.too_large else arrays


def encode(
    trace: Trace,
    inputs: Sequence[Array | Input | str],
    session: tuple[str, int],
    timeout: float | None,
    ids: Sequence[bytes],
    arena: Arena | None,
) -> tuple[Form | SharedForm, bytes] | None:
    """How to read the reply, and the call's message. `ids` are as in `Call`.

    None unless it is valid, and all that is large has a segment at hand in `arena`.
    """
    program = trace.function or trace.encoded or trace.program.SerializeToString()
    layouts: list[_Layout | str] = []
    data: list[bytes] = []
    large, room = [], wire.PREPARED_BYTES
    for value in inputs:
        if isinstance(value, str):
            layouts.append(value)
            continue
        array, weak, counts_as = (value, False, None) if isinstance(value, np.ndarray) else value
        is_large = (nbytes := array.nbytes) > room and array.ndim > 0
        layouts.append((array.dtype, array.shape, weak, counts_as, is_large))
        if is_large:
            large.append(array)
        else:
            room = max(room - nbytes, 0)
            data += field_header(_DATA, nbytes), array.tobytes()
    if len(program) > wire.FORM_BYTES or not (form := _form(session, program, *layouts)):
        return None
    encoding: Form | SharedForm = form
    if large or not form.fits:
        segments = CallSegments(arena) if arena else None
        if not (segments and all(ranges := segments.share(large))):
            return None
        segments.lend()
        encoding = SharedForm(segments)
        data.append(_segment_fields(segments.arena.key, tuple(segments.spare), *ranges))
    if timeout is not None:
        data.append(_TIMEOUT.pack(_TIMEOUT_TAG, timeout))
    if ids:
        data += _REQUEST_ID, _SETTLED.join(ids)
    brief = form.field + b"".join(data)
    return encoding, field_header(_BRIEF, len(brief)) + brief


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
    if not (form := _form(session, program, *[(*pair, False, None, False) for pair in pairs])):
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
            describe_form(tensor := request.inputs.add(), *layout[:4])
            if layout[4]:
                tensor.shared.SetInParent()
        else:
            return None
    encoded = request.SerializeToString()
    return Form(encoded) if len(encoded) <= wire.FORM_BYTES else None


@functools.lru_cache(256)
def _segment_fields(arena: bytes, spare: tuple[int, ...], *ranges: Range) -> bytes:
    shared = [SharedRange(**each._asdict()) for each in ranges]
    return Brief(arena=arena, spare_segments=spare, shared=shared).SerializeToString()


def _travels_as_it_is(dtype: DType, shape: Shape) -> bool:
    return dtype.isnative and is_supported(dtype) and len(shape) <= MAX_RANK


@functools.lru_cache(256)
def _reply_form(encoded: bytes) -> _ReplyForm:
    """As protobuf would encode the reply. One that is encoded another way is parsed each time."""
    start = Brief(form=encoded).SerializeToString()
    end, outputs, shared = len(start), [], []
    for tensor in RunResponse.FromString(encoded).outputs:
        shape, dtype = tuple(tensor.shape), wire.dtype_numbered(tensor.dtype)
        nbytes = dtype.itemsize * math.prod(shape)
        shared.append(tensor.shared if tensor.HasField("shared") else None)
        end += 0 if shared[-1] else len(field_header(_DATA, nbytes)) + nbytes
        outputs.append((shape, dtype, end - nbytes))
    header = field_header(ExchangeResponse.BRIEF_FIELD_NUMBER, end)
    shifted = [(shape, dtype, len(header) + at) for shape, dtype, at in outputs]
    return _ReplyForm(len(header) + end, header + start, shifted, shared)
