"""Request messages to programs. It goes by the fields' types, so it knows no operator."""

import functools
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.errors import Error, InvalidArgument, show_name
from kernelwire.v1 import operators_pb2, program_pb2
from kernelwire.v1.tensor_pb2 import Ref, Tensor
from kernelwire_server.limits import PROGRAM_STEPS, check_name
from kernelwire_server.programs.program import (
    Operand,
    Program,
    Resident,
    Step,
    Variable,
    step_label,
)
from kernelwire_server.sessions.session import missing_session
from kernelwire_server.transport import codec

# These belong to the call, not to its operator.
_ENVELOPE = ("session", "incarnation", "request_id", "raw")
_LAYOUT = ("dtype", "shape", "weak", "counts_as")


class Decoder:
    """Decodes one request, and notes what its tensors say about the call."""

    def __init__(self, session: str = "", incarnation: int = 0) -> None:
        self.session = session
        self.incarnation = incarnation
        self.saw_raw = False
        self._steps = 0
        self._depth = 0

    def program(self, message: program_pb2.Program) -> Program:
        self._steps += len(message.steps)
        if max(self._steps, len(message.parameters), len(message.outputs)) > PROGRAM_STEPS:
            raise InvalidArgument(
                f"the program is past the limit of {PROGRAM_STEPS} steps, parameters or outputs; "
                "split it, or loop with map"
            )
        if self._depth > wire.MAP_DEPTH:
            raise wire.maps_too_deep()
        steps = []
        for position, step in enumerate(message.steps):
            operator = step.WhichOneof("operator")
            if operator is None:
                raise InvalidArgument(f"step {position} has no operator that this server knows")
            label = step_label(operator, position, self._depth > 0 or len(message.steps) > 1)
            arguments = self.arguments(label, getattr(step, operator))
            steps.append(Step(operator, arguments, step.results[:]))
        return Program(message.parameters[:], steps, message.outputs[:])

    def arguments(self, label: str, message: Message) -> dict[str, Any]:
        converters, lists = _fields_of(message.DESCRIPTOR)
        arguments: dict[str, Any] = dict.fromkeys(lists, ())
        try:
            for field, value in message.ListFields():
                name = field.name
                if convert := converters.get(name):
                    arguments[name] = convert(self, name, value)
                elif name == "session":
                    self._join(value, message.incarnation)  # type: ignore[attr-defined]
        except Error as error:
            raise type(error)(f"{label}: {error}") from None
        return arguments

    def operand(self, argument: str, tensor: Tensor) -> Operand:
        match content_field(argument, tensor):
            case "variable":
                return Variable(tensor.variable)
            case "ref":
                return self._resident(argument, tensor.ref)
            case "data":
                self.saw_raw = True
                return codec.inline(argument, tensor, codec.decode_raw(argument, tensor))
            case "chunked" | "shared" as field:
                raise InvalidArgument(
                    f"{argument} is {field}, as only the inputs of Exchange can be"
                )
            case field:
                view = codec.decode_readable(argument, tensor, field)
                return codec.inline(argument, tensor, view)

    def operands(self, argument: str, tensors: Sequence[Tensor]) -> list[Operand]:
        if len(tensors) > PROGRAM_STEPS:
            raise InvalidArgument(f"{argument} is past the limit of {PROGRAM_STEPS} tensors")
        return [self.operand(f"{argument}[{i}]", tensor) for i, tensor in enumerate(tensors)]

    def _body(self, argument: str, message: program_pb2.Program) -> Program:
        self._depth += 1
        body = self.program(message)
        self._depth -= 1
        return body

    def _resident(self, argument: str, ref: Ref) -> Resident:
        check_name(f"{argument}'s ref.name", ref.name)
        self._join(ref.session or self.session, ref.incarnation)
        return Resident(ref.name)

    def _join(self, session: str, incarnation: int) -> None:
        if self.session not in ("", session):
            raise InvalidArgument(
                f"the call touches sessions {show_name(self.session)} and {show_name(session)}; "
                "it can use only one"
            )
        if incarnation and self.incarnation not in (0, incarnation):
            raise missing_session(session)  # At most one of the two is alive.
        self.session, self.incarnation = session, incarnation or self.incarnation


def content_field(argument: str, tensor: Tensor) -> str:
    """The name of the one field that holds or points to the elements."""
    fields = [field.name for field, _ in tensor.ListFields() if field.name not in _LAYOUT]
    if len(fields) > 1:
        raise InvalidArgument(f"{argument} has both {fields[0]} and {fields[1]}; give only one")
    return fields[0] if fields else "floats"


def _subscript(message: operators_pb2.Subscript) -> int | slice | EllipsisType | None:
    match message.WhichOneof("kind"):
        case "index":
            return message.index
        case "slice":
            bounds = {field.name: value for field, value in message.slice.ListFields()}
            return slice(bounds.get("start"), bounds.get("end"), bounds.get("step"))
        case "new_axis":
            return None
        case "ellipsis":
            return ...
    raise InvalidArgument("subscripts has an empty item")


_Converter = Callable[[Decoder, str, Any], Any]


@functools.cache
def _fields_of(message: Descriptor) -> tuple[dict[str, _Converter], list[str]]:
    """A converter for each argument, and the names of the repeated ones."""
    fields = [field for field in message.fields if field.name not in _ENVELOPE]
    return {f.name: _converter(f) for f in fields}, [f.name for f in fields if not f.has_presence]


def _converter(field: FieldDescriptor) -> _Converter:
    # Every singular argument is `optional`, so one without presence is repeated.
    kind = field.message_type or field.enum_type
    match kind and kind.name:
        case "Tensor":
            return Decoder.operand if field.has_presence else Decoder.operands
        case "Program":
            return Decoder._body
        case "DType":
            return lambda _, name, number: codec.decode_dtype(name, number)
        case "Subscript":
            return lambda _, name, items: tuple(map(_subscript, _short(name, items)))
    return lambda _, name, value: value if field.has_presence else tuple(_short(name, value))


def _short(argument: str, items: Sequence[Any]) -> Sequence[Any]:
    """Operators check a list's real limit. This one keeps a huge list from becoming objects."""
    if len(items) > PROGRAM_STEPS:
        raise InvalidArgument(f"{argument} has {len(items)} items, far more than a tensor's rank")
    return items
