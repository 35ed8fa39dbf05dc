"""The reply to a prepared call: outputs in segments, or joined to an encoding that repeats."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from kernelwire import wire
from kernelwire.dtypes import DType, Shape
from kernelwire.v1.kernels_pb2 import Brief, ExchangeResponse
from kernelwire.v1.program_pb2 import RunResponse
from kernelwire.wire.chunks import field_header
from kernelwire_server.devices.cpu import bytes_of
from kernelwire_server.devices.view import View
from kernelwire_server.sessions.call import Call
from kernelwire_server.transport.connection import Connection
from kernelwire_server.transport.same_host.arenas import Loan, Segment

_MOST_CACHED_OUTPUTS = 64


class TooLarge(Exception):
    """The outputs that have no segment would not fit in the message."""


class Reply:
    def __init__(self, caller: Connection, loan: Loan, spare: Sequence[int]) -> None:
        self._caller = caller
        self._loan = loan
        self._spare = spare
        self._segments: dict[int, Segment] = {}
        """By the output's position."""

    def destination(self, outputs: Sequence[View[Any]]) -> list[Any]:
        sizes = [view.nbytes for view in outputs]
        segments = self._loan.claim(sizes, self._spare)
        self._segments = {at: segment for at, segment in enumerate(segments) if segment}
        self._check_fits(sizes)
        return [segment and segment.memory for segment in segments]

    def headers(self, call: Call) -> Sequence[bytes]:
        """The message without its outputs' elements: what is before each, and after the last."""
        if call.request_id and not (call.ran or self._segments):  # A receipt had them.
            self._check_fits([view.nbytes for view in call.outputs])
        numbers = {at: self._loan.offer(segment) for at, segment in self._segments.items()}
        few = len(call.outputs) <= _MOST_CACHED_OUTPUTS
        encode = _headers_for if few else _headers_for.__wrapped__
        outputs = enumerate(call.outputs)
        return encode(*[(view.dtype, view.shape, numbers.get(at, 0)) for at, view in outputs])

    def message(self, call: Call, headers: Sequence[bytes]) -> bytes:
        """The call lets go of its outputs, since the client may want their memory at once."""
        outputs, call.outputs = list(call.outputs), ()
        for at in reversed(self._segments):
            self._caller.sent += outputs.pop(at).nbytes
        pieces = [headers[0]]
        for view, header in zip(outputs, headers[1:], strict=True):
            pieces += bytes_of(view), header
        return b"".join(pieces)

    def _check_fits(self, sizes: Sequence[int]) -> None:
        if sum(sizes) - sum(sizes[at] for at in self._segments) > self._caller.inline_bytes:
            raise TooLarge


@functools.lru_cache(256)
def _headers_for(*layouts: tuple[DType, Shape, int]) -> Sequence[bytes]:
    """Each output's dtype and shape, and its segment or 0."""
    response, sizes = RunResponse(), []
    for dtype, shape, segment in layouts:
        tensor = response.outputs.add(dtype=wire.dtype_number(dtype), shape=shape)
        nbytes = math.prod(shape) * dtype.itemsize
        if segment:
            tensor.shared.segment, tensor.shared.size = segment, nbytes
        else:
            sizes.append(nbytes)
    form = Brief(form=response.SerializeToString()).SerializeToString()
    first, *rest = [*(field_header(Brief.DATA_FIELD_NUMBER, size) for size in sizes), b""]
    length = len(form) + len(first) + sum(map(len, rest)) + sum(sizes)
    return field_header(ExchangeResponse.BRIEF_FIELD_NUMBER, length) + form + first, *rest
