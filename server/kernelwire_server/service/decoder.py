"""Messages to graphs. It goes by the fields' types, so it knows no operator.

What changes from call to call is lifted out of a program: the tensors in its steps, its row indices
and the names of a session's tensors. The message that is left is the key to its executables.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.errors import Error, InvalidArgument, show_bytes, show_name
from kernelwire.v1 import operators_pb2, program_pb2
from kernelwire.v1.signature_pb2 import InputInfo
from kernelwire.v1.tensor_pb2 import Tensor
from kernelwire_server.compiler.cache import ENTRY_BYTES, STEP_BYTES
from kernelwire_server.compiler.graph import (
    BOUNDS,
    SENT_MODEL,
    Block,
    Dimension,
    Graph,
    Inline,
    Operand,
    Parameter,
    SizeArgument,
    Step,
    Stored,
    step_label,
)
from kernelwire_server.devices.device import labelled
from kernelwire_server.operators import OPERATORS
from kernelwire_server.operators.checks import check_rank
from kernelwire_server.operators.registry import Effect, TensorSubscript
from kernelwire_server.operators.tables.definition import member_names
from kernelwire_server.service import codec
from kernelwire_server.service.envelope import Envelope, content_field, limited

# These belong to the call, not to its operator.
_ENVELOPE = {"session", "incarnation", "request_id", "raw", "settled"}
_VARIABLE = Tensor.DESCRIPTOR.fields_by_name["variable"]
_SCALAR_BYTES = 32
_EXPANSION = 8
# The messages of the functions that a program runs, counted at each run. It bounds the work of
# compiling a few steps that have long lists of parameters, operands or outputs.
_MOST_INLINED_BYTES = 256 * wire.PROGRAM_STEPS


class Decoder:
    """Decodes one program, and changes the message as it goes."""

    def __init__(self, owner: str, find_function: Callable[[str], Graph], lifts: bool) -> None:
        """Without `lifts`, the tensors and integers in the steps are constants."""
        self.envelope = Envelope()
        self._steps = 0
        self._owner = owner
        self._find_function = find_function
        self._lifts = lifts
        self._names: dict[str, int] = {}
        self._literals: list[Inline] = []
        self._positions: list[int] = []
        self._scalars: dict[bytes, Inline] = {}
        self._effect = Effect.NONE
        self._callees: dict[Graph, None] = {}
        self._state: dict[str, str] = {}
        self._nbytes = ENTRY_BYTES
        self._inlined_bytes = 0
        self._depth = 0

    def program(self, message: program_pb2.Program) -> Graph:
        return self._graph(self._block("", message), message.SerializeToString())

    def single(self, operator: str, message: Message) -> Graph:
        """The program of one step that a typed method runs."""
        try:
            step = self._step(operator, message, ())
        except Error as error:
            raise labelled(operator, error) from None
        for field in _ENVELOPE.intersection(message.DESCRIPTOR.fields_by_name):
            message.ClearField(field)
        # No program's message starts with a zero.
        key = b"\0%b\0%b" % (operator.encode(), message.SerializeToString())
        return self._graph(Block((), (step,), None), key)

    def _graph(self, block: Block, key: bytes) -> Graph:
        return Graph(
            key=(self._owner, key),
            names=list(self._names),
            literals=self._literals,
            positions=self._positions,
            block=block,
            effect=self._effect,
            callees=list(self._callees),
            steps=self._steps,
            inlined_bytes=self._inlined_bytes + len(key),
            # Names and numbers take many times their bytes in the message.
            nbytes=self._nbytes + (len(key) + len(self._callees)) * _EXPANSION,
            state=self._state,
            batches=any(each.batches for each in self._callees),
        )

    def _block(self, argument: str, message: program_pb2.Program) -> Block:
        self._steps += len(message.steps)
        self._nbytes += len(message.steps) * STEP_BYTES
        if max(self._steps, len(message.parameters), len(message.outputs)) > wire.PROGRAM_STEPS:
            raise wire.program_too_long()
        if self._depth > wire.MAP_DEPTH:
            raise wire.maps_too_deep()
        self._depth += 1
        steps = []
        for position, step in enumerate(message.steps[:]):
            results, operator, sizes = step.results[:], step.WhichOneof("operator"), None
            if operator == "sized":
                step, sizes = step.sized.step, step.sized.sizes
                operator = step.WhichOneof("operator")
            if operator is None or operator == "sized":
                raise InvalidArgument(f"step {position} has no operator that this server knows")
            try:
                steps.append(self._step(operator, getattr(step, operator), results))
                if sizes:
                    steps[-1] = _with_sizes(steps[-1], getattr(step, operator), sizes)
            except Error as error:
                numbered = self._depth > 1 or len(message.steps) > 1
                raise labelled(step_label(operator, position, numbered), error) from None
        self._depth -= 1
        return Block(message.parameters[:], steps, message.outputs[:])

    def _step(self, name: str, message: Any, results: Sequence[str]) -> Step:
        converters, lists = _fields_of(message.DESCRIPTOR)
        operands: dict[str, Operand] = {}
        options: dict[str, Any] = dict.fromkeys(lists, ())
        for field, value in message.ListFields():
            argument, convert = converters[field]
            if convert is Decoder._operand:
                operands[argument] = self._operand(argument, value)
            elif convert:
                options[argument] = convert(self, argument, value)
            elif argument == "session":
                self.envelope.join(value, message.incarnation)
        if "function" in options:
            options["function"] = self._inline(message)
        if (operator := OPERATORS.get(name)) is None:
            return Step(name, operands, options, (), results)
        if "name" in options:
            self._effect |= operator.effect
            message.name = self._number(options["name"])
            if name == "state":
                self._state.setdefault(options["name"], SENT_MODEL)
        if "table" in options:
            self._effect |= operator.effect
            searched = [options["column"]] if "column" in options else []
            columns = [*options.get("columns", ()), *options.get("where_columns", ()), *searched]
            message.table = str(list(map(self._number, member_names(options["table"], columns))))
        lifted = operator.positions if self._lifts else ()
        sizes = [size for field in lifted for size in self._lift(message, field, options)]
        return Step(name, operands, options, sizes, results)

    def _inline(self, message: program_pb2.RunFunctionRequest) -> Graph:
        function = self._find_function(message.function)
        self._steps += function.steps
        self._inlined_bytes += function.inlined_bytes
        if self._steps > wire.PROGRAM_STEPS:
            raise wire.program_too_long()
        if self._inlined_bytes > _MOST_INLINED_BYTES:
            raise InvalidArgument(
                "the program is too long: its functions, counted at each run, are past the limit "
                f"of {show_bytes(_MOST_INLINED_BYTES)}; split it, or loop with map"
            )
        if function not in self._callees:
            self._effect |= function.effect
            self._state |= function.state
            self._callees |= dict.fromkeys([*function.callees, function])
            message.function += str([self._number(name) for name in function.names])
        return function

    def _operand(self, argument: str, tensor: Tensor) -> Operand:
        fields = tensor.ListFields()
        if len(fields) == 1 and fields[0][0] is _VARIABLE:
            return tensor.variable
        # A long program has the same few scalars over and over.
        scalar = b"" if tensor.shape else tensor.SerializeToString()
        operand = self._scalars.get(scalar)
        if operand is None:
            if content_field(argument, tensor) == "variable":
                return tensor.variable
            decoded = self.envelope.input(argument, tensor)
            if isinstance(decoded, Stored):
                tensor.ref.Clear()
                tensor.ref.name = self._number(decoded.name)
                return decoded
            operand = decoded
            self._nbytes += STEP_BYTES + operand.view.nbytes
            if 0 < len(scalar) <= _SCALAR_BYTES:
                self._scalars[scalar] = operand
        tensor.Clear()
        if not self._lifts:
            return operand
        self._literals.append(operand)
        return len(self._literals) - 1

    def _operands(self, argument: str, tensors: Sequence[Tensor]) -> list[Operand]:
        tensors = limited(argument, tensors)
        return [self._operand(f"{argument}[{i}]", tensor) for i, tensor in enumerate(tensors)]

    def _number(self, name: str) -> str:
        return str(self._names.setdefault(name, len(self._names)))

    def _lift(self, message: Any, field: str, options: dict[str, Any]) -> list[SizeArgument]:
        value, first = options.get(field), len(self._positions)
        if isinstance(value, int):
            setattr(message, field, 0)
            self._positions.append(value)
            return [SizeArgument(field, None, "", first)]
        items = [item for item, each in enumerate(value or ()) if isinstance(each, int)]
        for item in items:
            getattr(message, field)[item].index = 0
            self._positions.append(options[field][item])
        return [SizeArgument(field, item, "", first + n) for n, item in enumerate(items)]


def decode_function(
    owner: str,
    find_function: Callable[[str], Graph],
    program: program_pb2.Program,
    constants: Sequence[Inline],
    digests: Sequence[bytes],
) -> Graph:
    """Leaves the message as it is."""
    encoded, count = program.SerializeToString(), len(program.parameters) - len(constants)
    if count < 0:
        raise InvalidArgument(
            f"it has {len(constants)} constants for {len(program.parameters)} parameters"
        )
    if len(program.inputs) not in (0, count):
        raise InvalidArgument(f"it declares {len(program.inputs)} inputs, and takes {count}")
    decoder = Decoder(owner, find_function, lifts=False)
    graph = decoder.program(program_pb2.Program.FromString(encoded))
    if decoder.envelope.session or decoder.envelope.incarnation:
        raise InvalidArgument("it names a session; leave that to the calls")
    return dataclasses.replace(
        graph,
        key=(owner, name_of(program, constants, digests)),
        nbytes=graph.nbytes + (len(constants) + len(program.inputs)) * STEP_BYTES,
        constants=constants,
        parameters=list(map(_parameter, program.inputs)),
        batches=graph.batches or program.batch,
    )


def name_of(
    program: program_pb2.Program, constants: Sequence[Inline], digests: Sequence[bytes]
) -> str:
    forms = [(c.view.dtype, c.view.shape, c.weak, c.counts_as) for c in constants]
    return wire.function_name(program.SerializeToString(), forms, digests)


def _parameter(message: InputInfo) -> Parameter:
    argument = f"input {show_name(message.name)}"
    check_rank(argument, len(message.shape))
    shape = []
    for size in message.shape:
        most, scale = size.max if size.HasField("max") else None, max(size.scale, 1)
        shape.append(Dimension(size.min, most, size.symbol, scale, size.offset))
    dtype = codec.decode_dtype(f"{argument}'s dtype", message.dtype) if message.dtype else None
    return Parameter(message.name, dtype, shape)


def _with_sizes(step: Step, message: Message, sizes: Sequence[program_pb2.SizeArgument]) -> Step:
    arguments = list(step.sizes)
    for size in limited("sizes", sizes):
        field = message.DESCRIPTOR.fields_by_name.get(size.field)
        item, items = size.item if size.HasField("item") else None, step.options.get(size.field)
        if field is None or not (field.type == field.TYPE_INT64 or field.name == "subscripts"):
            raise InvalidArgument(f"sizes names {show_name(size.field)}, which is no integer here")
        if isinstance(items, tuple):
            old = items[item] if item is not None and item < len(items) else None
            is_slice = isinstance(old, slice)
            fits = size.bound in BOUNDS if is_slice else isinstance(old, int) and not size.bound
        else:
            fits = item is None and not size.bound
        if not fits:
            raise InvalidArgument(f"sizes has an item or a bound that {size.field} lacks")
        arguments.append(SizeArgument(size.field, item, size.bound, size.variable))
    return step._replace(sizes=arguments)


def _subscript(
    message: operators_pb2.Subscript,
) -> int | slice | EllipsisType | TensorSubscript | None:
    match message.WhichOneof("kind"):
        case "index":
            return message.index
        case "slice":
            bounds = {field.name: value for field, value in message.slice.ListFields()}
            return slice(*map(bounds.get, BOUNDS))
        case "new_axis":
            return None
        case "ellipsis":
            return ...
        case "tensor":
            return TensorSubscript(message.tensor)
    raise InvalidArgument("subscripts has an empty item")


_Converter = Callable[[Decoder, str, Any], Any]


class _Fields(NamedTuple):
    converters: dict[FieldDescriptor, tuple[str, _Converter | None]]
    repeated: list[str]


@functools.cache
def _fields_of(message: Descriptor) -> _Fields:
    converters = {
        f: (f.name, None if f.name in _ENVELOPE else _converter(f)) for f in message.fields
    }
    repeated = [name for f, (name, convert) in converters.items() if convert and not f.has_presence]
    return _Fields(converters, repeated)


def _converter(field: FieldDescriptor) -> _Converter:
    # Every singular argument is `optional`, so one without presence is repeated.
    kind = field.message_type or field.enum_type
    match kind and kind.name:
        case "Tensor":
            return Decoder._operand if field.has_presence else Decoder._operands
        case "Program":
            return Decoder._block
        case "DType":
            return lambda _, name, number: codec.decode_dtype(name, number)
        case "Subscript":
            return lambda _, name, items: tuple(map(_subscript, limited(name, items)))
    if field.has_presence:
        return lambda _, name, value: value
    return lambda _, name, values: tuple(limited(name, values))
