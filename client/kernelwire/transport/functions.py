"""Sends a call with as much of its functions as the server turns out to lack.

A function goes first by name, then with its steps and its constants' digests, and then with the
constants that the server asks for.
"""

from collections.abc import Collection, Iterable, Sequence

from kernelwire import wire
from kernelwire.errors import NotFound
from kernelwire.inputs.arrays import Input, describe
from kernelwire.tracing.trace import Trace
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.tensor_pb2 import Tensor


def all_sent(trace: Trace, address: str) -> bool:
    return all(address in each.sent_to for each in trace.functions)


def constants_to_send(
    trace: Trace, sent: set[bytes] | None, missing: Sequence[bytes]
) -> set[bytes]:
    """By their digests. `sent` went with the last request, or is None if that only named them."""
    constants = {d: c for f in trace.functions for d, c in zip(f.digests, f.constants, strict=True)}
    if sent is None:
        # Asking costs a round trip and the inputs' bytes, but lets one upload serve all who wait.
        asking = min(max(_bytes_of(trace.inputs), wire.INLINE_BYTES), wire.INLINE_TOTAL_BYTES)
        return set(constants if _bytes_of(constants.values()) <= asking else ())
    if sent.issuperset(missing or constants):
        raise NotFound("the server has lost a function that the call carried")
    return sent.union(missing or constants)


def carry(
    request: RunRequest, trace: Trace, whole: Collection[bytes]
) -> list[tuple[Input, Tensor]]:
    """Add the functions. Gives the constants that go whole, each with its place in the request."""
    places = []
    for function in trace.functions:
        tensors = request.functions.add(program=function.program).constants
        for digest, constant in zip(function.digests, function.constants, strict=True):
            if digest in whole:
                places.append((constant, tensors.add()))
            else:
                describe(constant, tensors.add(digest=digest))
    return places


def _bytes_of(tensors: Iterable[Input | str]) -> int:
    return sum(each.array.nbytes for each in tensors if isinstance(each, Input))
