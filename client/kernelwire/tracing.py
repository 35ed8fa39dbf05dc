"""Records a Python function's operator calls as a program. Shapes are left to the server."""

import contextvars
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from kernelwire import threads, wire
from kernelwire.arguments import Subscript, optional_integer, text, texts
from kernelwire.arrays import Input, address_of, as_array
from kernelwire.dtypes import Array
from kernelwire.errors import InvalidArgument
from kernelwire.nesting import leaves, refilled
from kernelwire.operators import Operators, TensorLike
from kernelwire.syntax import TensorSyntax
from kernelwire.v1 import program_pb2

if TYPE_CHECKING:
    from kernelwire.link import Resident

_SAMPLES = 64


class Handle:
    """A tensor that stays on the server."""

    _resident: "Resident"


class Traced(TensorSyntax["Traced", tuple["Traced", "Traced"]]):
    """A tensor in a program that is being recorded. It has no shape or values yet."""

    def __init__(self, program: "Program", variable: str) -> None:
        self._program = program
        self._block = program._blocks[-1]
        self._variable = variable

    @property
    def _operators(self) -> "Program":
        return self._program

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise InvalidArgument("a traced tensor has no values; return it from the program")

    __dlpack__ = __dlpack_device__ = __array__

    @property
    def shape(self) -> NoReturn:
        raise InvalidArgument(
            "a traced tensor has no shape; count from the end, or reshape with -1"
        )


class Trace(NamedTuple):
    program: program_pb2.Program
    inputs: list[Input | str]
    """A str is a resident tensor's name."""
    residents: "list[Resident]"
    """Every resident tensor that the program reads."""
    writes: bool
    returned: Any

    def restructure(self, outputs: Iterable[Any]) -> Any:
        """The outputs, arranged as the traced function returned them."""
        return refilled(self.returned, iter(outputs))


_recording = contextvars.ContextVar["Program | None"]("recording", default=None)


def recording() -> "Program | None":
    """The program whose function is running. A finalizer that interrupts it is no part of it."""
    program = _recording.get()
    return program if program and program._in_finalizer == threads.alone() else None


class Program(Operators[Traced, tuple[Traced, Traced]]):
    """The `p` that `run` passes to its function."""

    def __init__(self) -> None:
        self._blocks = [program_pb2.Program()]
        """The top level, then each open `map` body. Empty once the trace is over."""
        self._inputs: list[Input | str] = []
        self._sent: dict[object, tuple[Input, str]] = {}
        """The inputs so far, with their names."""
        self._samples: list[tuple[Array, bytes]] = []
        self._residents: list[Resident] = []
        self._names = (f"v{number}" for number in itertools.count())
        self._writes = False
        self._in_finalizer = threads.alone()

    @classmethod
    def trace(cls, fn: Callable[..., Any], tensors: Sequence[TensorLike]) -> Trace:
        p = cls()
        top = p._blocks[0]
        # In a context of its own, `_recording` needs no reset that a Ctrl-C could skip.
        context = contextvars.copy_context()
        context.run(_recording.set, p)
        try:
            arguments = [Traced(p, p._input(f"tensor {i}", t)) for i, t in enumerate(tensors)]
            returned = p._set_outputs(context.run(fn, p, *arguments))
        finally:
            p._blocks = []
        if any(_sample(array) != sample for array, sample in p._samples):
            raise InvalidArgument(
                "the function changed a large array after using it, and the array is read only "
                "when the call is sent; give each step a copy"
            )
        return Trace(top, p._inputs, p._residents, p._writes, returned)

    def __getitem__(self, name: str) -> Traced:
        """A session's named tensor, as it stands at this step."""
        return self._one("get", {}, name=text("name", name))

    def copy_index(self, name: str, value: TensorLike, index: int | None = None) -> Traced:
        """As `Session.copy_index`. Gives the index as a rank-0 tensor."""
        index = optional_integer("index", index)
        return self._one("copy_index", {"value": value}, name=text("name", name), index=index)

    def extend(self, name: str, value: TensorLike) -> Traced:
        """As `Session.extend`. Gives the first index as a rank-0 tensor."""
        return self._one("extend", {"value": value}, name=text("name", name))

    def put(
        self, value: TensorLike, name: str, device: str | None = None, storage: str | None = None
    ) -> None:
        """As `Session.put`."""
        options = texts(device=device, storage=storage)
        self._apply("put", {"value": value}, 0, name=text("name", name), **options)

    def _apply(
        self, operator: str, operands: dict[str, TensorLike], results: int = 1, **options: Any
    ) -> Any:
        fields = {name: self._operand(f"{operator}: {name}", v) for name, v in operands.items()}
        for name, value in options.items():
            if isinstance(value, np.dtype):
                value = wire.dtype_number(value)
            elif name == "subscripts":
                value = [_subscript(item) for item in value]
            if value is not None:
                fields[name] = value
        outputs = self._add_step(operator, fields, results)
        return outputs[0] if results == 1 else tuple(outputs) or None

    def _record(self, steps: Callable[["Program"], Any]) -> Any:
        return steps(self)

    def _map(self, body: Callable[..., Any], xs: tuple[TensorLike, ...]) -> Any:
        operands = [self._operand(f"map: xs[{i}]", x) for i, x in enumerate(xs)]
        if len(self._open_blocks()) > wire.MAP_DEPTH:
            raise wire.maps_too_deep()
        block = program_pb2.Program(parameters=[next(self._names) for _ in xs])
        self._blocks.append(block)
        try:
            returned = self._set_outputs(body(*(Traced(self, n) for n in block.parameters)))
        finally:
            self._blocks.pop()
        stacks = self._add_step("map", {"body": block, "xs": operands}, len(block.outputs))
        return refilled(returned, iter(stacks))

    def _add_step(self, operator: str, fields: dict[str, Any], results: int) -> list[Traced]:
        names = [next(self._names) for _ in range(results)]
        self._open_blocks()[-1].steps.add(results=names, **{operator: fields})
        self._writes |= wire.writes(operator, fields)
        return [Traced(self, name) for name in names]

    def _set_outputs(self, returned: Any) -> Any:
        """Gives the arrangement of `returned`, without its tensors."""
        names = [self._variable("an output", value) for value in leaves(returned)]
        self._blocks[-1].outputs.extend(names)
        return refilled(returned, iter(names))

    def _operand(self, argument: str, value: TensorLike) -> Any:
        if isinstance(value, Handle):  # Looked up at its step, so that it sees earlier writes.
            self._residents.append(value._resident)
            return {"ref": {"name": value._resident.name}}
        if type(value) in (bool, int, float):  # In the step, it doesn't count as a parameter.
            array = as_array(argument, value).array
            return {"dtype": wire.dtype_number(array.dtype), "weak": True, "data": array.tobytes()}
        return {"variable": self._variable(argument, value)}

    def _variable(self, argument: str, value: TensorLike) -> str:
        if isinstance(value, Traced):
            if not any(block is value._block for block in self._blocks):
                raise _outside(argument)
            return value._variable
        if isinstance(value, Handle):
            self._residents.append(value._resident)
            return self[value._resident.name]._variable
        return self._input(argument, value)

    def _input(self, argument: str, value: TensorLike) -> str:
        if isinstance(value, Traced):
            raise _outside(argument)
        if isinstance(value, Handle):
            self._residents.append(value._resident)
            return self._add_parameter(value._resident.name)
        # A tensor travels once, however many steps use it, unless it was changed between them.
        new = as_array(argument, value)
        # A view is known by its memory too, since `w.T` is a new object each time.
        keys = (id(value),) if new.array.base is None else (id(value), _place(new.array))
        for key in keys:
            if (earlier := self._sent.get(key)) and _same(earlier[0], new):
                return earlier[1]
        # The function may go on to reuse a small buffer. A large one costs too much to copy.
        if new.array.nbytes > wire.INLINE_BYTES:
            self._samples.append((new.array, _sample(new.array)))
        else:
            new = Input(new.array.copy(), new.weak, new.counts_as)
        name = self._add_parameter(new)
        for key in keys:
            self._sent[key] = new, name
        return name

    def _add_parameter(self, value: Input | str) -> str:
        self._open_blocks()[0].parameters.append(name := next(self._names))
        self._inputs.append(value)
        return name

    def _open_blocks(self) -> list[program_pb2.Program]:
        if not self._blocks:
            raise _outside("an operand")
        return self._blocks


def _place(array: Array) -> object:
    return address_of(array), array.shape, array.strides


def _same(sent: Input, new: Input) -> bool:
    a, b = sent.array, new.array
    # `np.dtype` takes None for float64.
    alike = (sent.weak, sent.counts_as is None) == (new.weak, new.counts_as is None)
    if not (alike and (a.dtype, a.shape, sent.counts_as) == (b.dtype, b.shape, new.counts_as)):
        return False
    return (a.nbytes > wire.INLINE_BYTES and _place(a) == _place(b)) or a.tobytes() == b.tobytes()


def _sample(array: Array) -> bytes:
    return bytes(array.flat[:: array.size // _SAMPLES | 1].tobytes())


def _outside(argument: str) -> InvalidArgument:
    return InvalidArgument(
        f"{argument} is a traced tensor used outside its program or map body; "
        "return it from there, and use the result"
    )


def _subscript(item: Subscript) -> dict[str, Any]:
    if isinstance(item, slice):
        bounds = {"start": item.start, "end": item.stop, "step": item.step}
        return {"slice": {name: value for name, value in bounds.items() if value is not None}}
    if isinstance(item, int):
        return {"index": item}
    return {"new_axis": True} if item is None else {"ellipsis": True}
