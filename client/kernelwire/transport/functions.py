"""Sends a call with as much of its functions as the server turns out to lack."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from kernelwire import wire
from kernelwire.errors import NotFound
from kernelwire.inputs.arrays import Input, describe
from kernelwire.tracing.trace import Trace
from kernelwire.v1.kernels_pb2 import ExchangeRequest
from kernelwire.v1.program_pb2 import RunRequest

T = TypeVar("T")


def send_trace(
    send: Callable[[ExchangeRequest, Sequence[Input], Sequence[Input | str]], T],
    request: RunRequest,
    trace: Trace,
    address: str,
) -> T:
    """First by name, then with the steps and the constants' digests, then with those constants.

    `send` takes a message that is its own, and the constants and inputs that are to go in it.
    """
    if all_sent(trace, address):
        try:
            return send(by_name(request, trace), (), trace.inputs)
        except wire.FunctionMissing:
            pass
    constants = {d: c for f in trace.functions for d, c in zip(f.digests, f.constants, strict=True)}
    # Asking costs a round trip and the inputs' bytes, but lets one upload serve all who wait.
    asking = min(max(_bytes_of(trace.inputs), wire.INLINE_BYTES), wire.INLINE_TOTAL_BYTES)
    cheap = _bytes_of([*constants.values()]) <= asking
    lacking = set(constants if cheap else ())
    while True:
        try:
            reply = send(*_carrying(by_name(request, trace), trace, lacking), trace.inputs)
        except wire.FunctionMissing as error:
            if lacking >= (wanted := set(error.digests or constants)):
                raise NotFound("the server has lost a function that the call carried") from None
            lacking |= wanted
        else:
            for function in trace.functions:
                function.sent_to.add(address)
            return reply


def all_sent(trace: Trace, address: str) -> bool:
    return not trace.functions or all(address in each.sent_to for each in trace.functions)


def mark_lost(trace: Trace, address: str) -> None:
    for function in trace.functions:
        function.sent_to.discard(address)


def by_name(request: RunRequest, trace: Trace) -> ExchangeRequest:
    message = ExchangeRequest(run=request)
    if trace.function:
        message.run.function = trace.function
    else:
        message.run.program.CopyFrom(trace.program)
    return message


def _carrying(
    message: ExchangeRequest, trace: Trace, lacking: Collection[bytes]
) -> tuple[ExchangeRequest, list[Input]]:
    whole = []
    for function in trace.functions:
        tensors = message.run.functions.add(program=function.program).constants
        for digest, constant in zip(function.digests, function.constants, strict=True):
            if digest in lacking:
                tensors.add()
                whole.append(constant)
            else:
                describe(constant, tensors.add(digest=digest))
    return message, whole


def _bytes_of(tensors: Sequence[Input | str]) -> int:
    return sum(each.array.nbytes for each in tensors if isinstance(each, Input))
