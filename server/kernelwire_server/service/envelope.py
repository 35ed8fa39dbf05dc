"""Reads a request's tensors, and notes what they say about the call as a whole."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from kernelwire import wire
from kernelwire.errors import InvalidArgument, show_name
from kernelwire.v1.tensor_pb2 import Ref, Tensor
from kernelwire_server.compiler.graph import Input, Stored
from kernelwire_server.limits import check_name
from kernelwire_server.service import codec
from kernelwire_server.sessions.session import missing_session

T = TypeVar("T")

_LAYOUT = ("dtype", "shape", "weak", "counts_as")


class Envelope:
    def __init__(self, session: str = "", incarnation: int = 0) -> None:
        self.session = session
        self.incarnation = incarnation
        self.saw_raw = False

    def input(self, argument: str, tensor: Tensor) -> Input:
        match content_field(argument, tensor):
            case "data":
                self.saw_raw = True
                view = codec.decode_raw(argument, tensor, np.frombuffer(tensor.data, np.uint8))
                return codec.inline(argument, tensor, view)
            case "ref":
                return self._stored(argument, tensor.ref)
            case "variable" | "digest" as field:
                raise InvalidArgument(f"{argument} has a {field}, which it can't have here")
            case "chunked" | "shared" as field:
                raise InvalidArgument(
                    f"{argument} is {field}, as only the inputs of Exchange can be"
                )
            case field:
                view = codec.decode_readable(argument, tensor, field)
                return codec.inline(argument, tensor, view)

    def join(self, session: str, incarnation: int) -> None:
        if session and self.session not in ("", session):
            raise InvalidArgument(
                f"the call touches sessions {show_name(self.session)} and {show_name(session)}; "
                "it can use only one"
            )
        if incarnation and self.incarnation not in (0, incarnation):
            raise missing_session(self.session)  # At most one of the two is alive.
        self.session, self.incarnation = session or self.session, incarnation or self.incarnation

    def _stored(self, argument: str, ref: Ref) -> Stored:
        check_name(f"{argument}'s ref.name", ref.name)
        self.join(ref.session, ref.incarnation)
        return Stored(ref.name)


def limited(argument: str, items: Sequence[T]) -> Sequence[T]:
    """Operators check a list's real limit. This one keeps a huge list from becoming objects."""
    if len(items) > wire.PROGRAM_STEPS:
        raise InvalidArgument(f"{argument} is past the limit of {wire.PROGRAM_STEPS} items")
    return items[:]  # Protobuf's own iteration ends in an exception, which is slow.


def content_field(argument: str, tensor: Tensor) -> str:
    """The name of the one field that holds or points to the elements."""
    fields = [field.name for field, _ in tensor.ListFields() if field.name not in _LAYOUT]
    if len(fields) > 1:
        raise InvalidArgument(f"{argument} has both {fields[0]} and {fields[1]}; give only one")
    return fields[0] if fields else "floats"
