"""Turns a follower's next rows into a message, for gRPC and for local sockets."""

from collections.abc import Iterator

import numpy as np
from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.dtypes import Array
from kernelwire.errors import NotFound
from kernelwire.v1.sessions_pb2 import FollowRequest, FollowResponse
from kernelwire_server.devices.view import contiguous
from kernelwire_server.limits import check_name
from kernelwire_server.service import codec
from kernelwire_server.service.admission import Admission, Caller, shutting_down
from kernelwire_server.service.service import Service
from kernelwire_server.sessions.cursor import Block, Cursor
from kernelwire_server.sessions.followers import Wake


class FollowStream:
    """One follower's messages. `wake` is called when there may be another."""

    def __init__(
        self,
        service: Service,
        admission: Admission,
        caller: Caller,
        request: FollowRequest,
        wake: Wake,
        greets: bool,
    ) -> None:
        check_name("name", request.name)
        session = service.sessions.find(caller.session_key(request.session, request.incarnation))
        start = request.start if request.HasField("start") else None
        history = request.history
        seen = (history.tensor, history.truncations) if request.HasField("history") else None
        self.cursor = Cursor(session, request.name, start, seen, greets)
        self._admission = admission
        self._caller = caller
        self._raw = request.raw
        self._wake = wake
        self.chunks: Iterator[Array] | None = None
        """What is left of a row that is too large for a message."""

    def next_message(self, outer: Message, response: FollowResponse) -> bytes | None:
        """`outer`, once `response` in it has been filled. None if there is nothing new.

        It isn't charged while it is sent, or slow followers could take the memory from writers.
        """
        caller, cursor = self._caller, self.cursor
        if (chunks := self.chunks) and (chunk := next(chunks, None)) is not None:
            return wire.frame_chunk(chunk)
        self.chunks = None
        try:
            block = cursor.read(caller.cancel, self._wake)
        except NotFound:
            if self._admission.draining:  # It closes the sessions, and durable ones will be back.
                raise shutting_down() from None
            raise
        if caller.closed:  # Too early to have removed the wake.
            self.close()
        return block and self.encode(block, outer, response)

    def encode(self, block: Block, outer: Message, response: FollowResponse) -> bytes:
        caller = self._caller
        response.index, dtype, shape, data, self.chunks = block
        response.history.tensor, response.history.truncations = self.cursor.seen or (0, 0)
        if self._raw or block.chunks:
            tensor = response.rows
            tensor.dtype, tensor.shape[:] = wire.dtype_number(dtype), shape
            if block.chunks:
                tensor.chunked = True
            else:
                tensor.data = data
            return outer.SerializeToString()
        rows = contiguous(np.frombuffer(data, np.uint8), dtype, shape)
        try:
            caller.charge_message(codec.encoded_size(rows, raw=False), rows.size)
            codec.encode(rows, response.rows, raw=False)
            return outer.SerializeToString()
        finally:
            caller.held.clear()

    def close(self) -> None:
        self.chunks = None
        self.cursor.session.followers.remove(self.cursor.name, self._wake)
