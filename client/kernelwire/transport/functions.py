"""Sends a call with those of its functions that the server lacks."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from kernelwire import wire
from kernelwire.errors import NotFound
from kernelwire.inputs.arrays import Input
from kernelwire.tracing.trace import Definition, Trace
from kernelwire.v1.kernels_pb2 import ExchangeRequest
from kernelwire.v1.program_pb2 import RunRequest

T = TypeVar("T")


def send_trace(
    send: Callable[[ExchangeRequest, Sequence[Input | str]], T],
    request: RunRequest,
    trace: Trace,
    address: str,
) -> T:
    """`send` takes a message that is its own, and the constants and inputs that are to go in it."""
    if not trace.functions:
        return send(_completed(request, trace, ()), trace.inputs)
    # Asking first would cost a small function more than sending it does.
    carried = [f for f in trace.functions if address not in f.sent_to and _is_small(f)]
    missed = False
    while True:
        try:
            tensors = [constant for each in carried for constant in each.constants]
            reply = send(_completed(request, trace, carried), [*tensors, *trace.inputs])
        except wire.FunctionMissing as error:
            if len(carried) == len(trace.functions):
                raise NotFound(str(error)) from None
            # A new function may only wrap one that is there. After a second miss, all are gone.
            wanted = [f for f in trace.functions if missed or f in carried or f.name in str(error)]
            carried, missed = wanted, True
        else:
            for each in carried:
                each.sent_to.add(address)
            return reply


def _completed(request: RunRequest, trace: Trace, carried: Sequence[Definition]) -> ExchangeRequest:
    message = ExchangeRequest(run=request)
    if trace.function:
        message.run.function = trace.function
    else:
        message.run.program.CopyFrom(trace.program)
    for each in carried:
        message.run.functions.add(program=each.program, constants=[{}] * len(each.constants))
    return message


def _is_small(function: Definition) -> bool:
    return sum(constant.array.nbytes for constant in function.constants) <= wire.INLINE_BYTES
