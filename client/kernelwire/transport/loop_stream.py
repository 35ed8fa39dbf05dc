"""`Sessions.Iterate`, for a loop that may have to be stopped, or started again."""

import secrets
from collections.abc import Sequence

from kernelwire.dtypes import Array
from kernelwire.errors import NotFound, Reason
from kernelwire.inputs.arrays import Input, describe
from kernelwire.process.interrupts import on_failure
from kernelwire.tracing.trace import Trace
from kernelwire.transport.call import NO_STEPS, Call
from kernelwire.transport.rpc.calls import StreamingCall
from kernelwire.transport.target import Target
from kernelwire.transport.transfer import inline_array
from kernelwire.v1.sessions_pb2 import IterateRequest, IterateResponse


class LoopStream:
    def __init__(self, target: Target, function: Trace, carried: int) -> None:
        self._target = target
        self._function = function
        session, incarnation = target.session
        self._request = IterateRequest(
            function=function.function,
            carried=carried,
            id=secrets.token_hex(12),
            session=session,
            incarnation=incarnation,
            raw=True,
        )
        self._call: StreamingCall | None = None

    def start(self, inputs: Sequence[Array], max_turns: int) -> list[Array] | None:
        """Gives what `next_turn` would."""
        request = self._asking_for(max_turns)
        for array in inputs:
            describe(Input(array), request.inputs.add(data=array.tobytes()))
        try:
            self._call = self._open(request)
            return self.next_turn()
        except NotFound as error:
            if error.reason is not Reason.FUNCTION_MISSING:
                raise
        for each in self._function.functions:
            each.sent_to.discard(self._target.endpoint.address)
        Call(self._target, NO_STEPS._replace(functions=self._function.functions)).run()
        self._call = self._open(request)
        return self.next_turn()

    def next_turn(self) -> list[Array] | None:
        """What it sent, or None after the last."""
        assert self._call
        with on_failure(self._call.cancel):
            message = next(iter(self._call), None)
        if message is None:
            return None
        return list(map(inline_array, IterateResponse.FromString(message).outputs[:]))

    def stop(self) -> None:
        """Afterwards the loop commits nothing more. The turns so far can still be read."""
        call = self._open(self._asking_for(0))
        with on_failure(call.cancel):
            list(call)

    def cancel(self) -> None:
        if self._call:
            self._call.cancel()

    def _asking_for(self, max_turns: int) -> IterateRequest:
        request = IterateRequest(max_turns=max_turns)
        request.MergeFrom(self._request)
        return request

    def _open(self, request: IterateRequest) -> StreamingCall:
        endpoint, requests = self._target.endpoint, iter([request.SerializeToString()])
        channel, metadata = endpoint.stubs.channel, endpoint.metadata(request.session)
        return StreamingCall(channel, "Sessions/Iterate", requests, metadata, None)
