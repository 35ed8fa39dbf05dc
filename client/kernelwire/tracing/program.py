"""Records a Python function's operator calls as a program. Shapes are left to the server."""

import contextvars
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from kernelwire import wire
from kernelwire.dtypes import as_dtype
from kernelwire.errors import InvalidArgument, show_name
from kernelwire.inputs.arguments import integer, integers, optional_integer, text, texts
from kernelwire.inputs.arrays import as_array
from kernelwire.inputs.subscripts import TensorAt
from kernelwire.process import threads
from kernelwire.tracing.nesting import arranged_as, leaves, map_items, refilled
from kernelwire.tracing.operators import DTypeLike, Indexed, Operators, TensorLike
from kernelwire.tracing.parameters import Parameters
from kernelwire.tracing.signature import bound_by_name
from kernelwire.tracing.syntax import check_rebinding, refuse_assignment
from kernelwire.tracing.trace import Definition, Handle, Resident, Trace
from kernelwire.tracing.traced import Traced, TracedRow, outside
from kernelwire.v1 import program_pb2

_recording = contextvars.ContextVar["Program | None"]("recording", default=None)


def recording() -> "Program | None":
    """The program whose function is running. A finalizer that interrupts it is no part of it."""
    program = _recording.get()
    return program if program and program._in_finalizer == threads.alone() else None


Served: TypeAlias = Callable[[str], "Reusable"]
"""Finds a function of the server's by its name."""


def serves_none(name: str) -> NoReturn:
    raise InvalidArgument(
        f"{show_name(name)} names a function on a server, and there is none here; use kw.load"
    )


class Reusable:
    """A function that has its trace already."""

    def __call__(self, p: "Program", /, *tensors: TensorLike, **named: TensorLike) -> Any:
        raise NotImplementedError

    def _in_order(self, tensors: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        return bound_by_name(self, tensors, named)

    def _bound(self, tensors: Sequence[TensorLike], served: Served) -> Trace:
        raise NotImplementedError

    def _recorded(self, arguments: int, served: Served) -> Trace:
        raise NotImplementedError


def in_its_order(
    fn: Callable[..., Any], tensors: Sequence[Any], named: Mapping[str, Any]
) -> Sequence[Any]:
    if isinstance(fn, Reusable):
        return fn._in_order(tensors, named)
    return bound_by_name(fn, tensors, named)


class Program(Operators[Traced, Indexed[Traced]]):
    """The `p` that `run` passes to its function."""

    def __init__(self, served: Served = serves_none) -> None:
        self._blocks = [program_pb2.Program()]
        """The top level, then each open body. Empty once the trace is over."""
        self._parameters = Parameters()
        self._residents: list[Resident] = []
        self._functions: dict[str, Definition] = {}
        self._names = (f"v{number}" for number in itertools.count())
        self._steps = 0
        self._writes = False
        self._state: dict[str, None] = {}
        self._served = served
        self._in_finalizer = threads.alone()

    @classmethod
    def trace(
        cls,
        fn: Callable[..., Any],
        tensors: Sequence[TensorLike],
        served: Served = serves_none,
        copies: bool = False,
    ) -> Trace:
        """With `copies`, the arrays that `fn` captures are copied as it uses them."""
        if isinstance(fn, Reusable):
            return fn._bound(tensors, served)
        p = cls(served)
        names = [p._input(f"tensor {i}", t) for i, t in enumerate(tensors)]
        return p._trace(fn, list(map(p._standing_for, tensors, names)), copies)

    def __getitem__(self, name: str) -> Traced:
        """A session's named tensor, as it stands at this step."""
        tensor = self._one("get", {}, name=text("name", name))
        tensor._stored_as = name
        return tensor

    __setitem__ = refuse_assignment

    def first_index(self, name: str) -> Traced:
        """The index of a named tensor's oldest row, as a size."""
        return self._one("first_index", {}, name=text("name", name))

    def accumulator(
        self,
        name: str,
        row_shape: int | Sequence[int],
        dtype: DTypeLike,
        max_rows: int | None = None,
        device: str = "cpu",
        keep_last: int | None = None,
    ) -> None:
        """As `Session.accumulator`."""
        options = {
            "row_shape": integers("row_shape", row_shape),
            "dtype": as_dtype(dtype),
            "max_rows": optional_integer("max_rows", max_rows),
            "device": text("device", device),
            "keep_last": optional_integer("keep_last", keep_last),
        }
        self._write("accumulator", name, {}, 0, **options)

    def copy_index(self, name: str, value: TensorLike, index: int | Traced | None = None) -> Traced:
        """As `Session.copy_index`. Gives the index as a rank-0 tensor."""
        at: Traced = self._write(
            "copy_index", name, {"value": value}, 1, index=optional_integer("index", index)
        )
        return at

    def extend(self, name: str, value: TensorLike) -> Traced:
        """As `Session.extend`. Gives the first index as a rank-0 tensor."""
        at: Traced = self._write("extend", name, {"value": value}, 1)
        return at

    def truncate(self, name: str, index: int | Traced) -> None:
        """As `Session.truncate`."""
        self._write("truncate", name, {}, 0, index=integer("index", index))

    def update(self, name: str, indices: TensorLike, rows: TensorLike) -> None:
        """As `Session.update`. The indices may be computed."""
        self._write("update", name, {"indices": indices, "rows": rows}, 0)

    def put(
        self, value: TensorLike, name: str, device: str | None = None, storage: str | None = None
    ) -> None:
        """As `Session.put`."""
        self._write("put", name, {"value": value}, 0, **texts(device=device, storage=storage))

    def run(self, fn: Callable[..., Any] | str, *tensors: TensorLike, **named: TensorLike) -> Any:
        """Make `fn(p, *tensors)` part of this program. A `kw.Function` or a name is one step."""
        if isinstance(fn, str):
            fn = self._served(fn)
        tensors = tuple(in_its_order(fn, tensors, named))
        if not isinstance(fn, Reusable):
            names = [self._variable(f"run: tensor {i}", t) for i, t in enumerate(tensors)]
            return fn(self, *map(self._standing_for, tensors, names))
        return self._call(fn, *tensors)

    def _call(self, fn: Reusable, *tensors: TensorLike) -> Any:
        """The tensors are in the order of the function's inputs already."""
        trace = fn._recorded(len(tensors), self._served)
        for position, symbol in trace.rebound:
            check_rebinding(tensors[position], symbol)
        inputs = [self._operand(f"run: tensor {i}", t) for i, t in enumerate(tensors)]
        self._functions.update((each.name, each) for each in trace.functions)
        self._residents += trace.residents
        self._writes |= trace.writes
        self._state |= dict.fromkeys(trace.state)
        fields = {"function": trace.function, "inputs": inputs}
        return trace.restructure(self._add_step("run", fields, len(trace.program.outputs)))

    def _trace(self, fn: Callable[..., Any], arguments: list[Traced], copies: bool) -> Trace:
        top = self._blocks[0]
        if copies:
            self._parameters.start_copying()
        # In a context of its own, `_recording` needs no reset that a Ctrl-C could skip.
        context = contextvars.copy_context()
        context.run(_recording.set, self)
        try:
            returned = self._set_outputs(context.run(fn, self, *arguments))
        finally:
            self._blocks = []
        self._parameters.check_unchanged()
        inputs, functions = self._parameters.values, list(self._functions.values())
        return Trace(
            top, inputs, self._residents, self._writes, returned, functions, "", [*self._state]
        )

    def _require(self, condition: TensorLike, message: str) -> None:
        """Fail the call with the message, unless all of the condition is true."""
        self._apply("require", {"condition": condition}, 0, message=message)

    def _write(
        self,
        operator: str,
        name: str,
        operands: dict[str, TensorLike],
        results: int,
        **options: Any,
    ) -> Any:
        """Record a step that changes the session."""
        self._writes = True
        return self._apply(operator, operands, results, name=text("name", name), **options)

    def _apply(
        self, operator: str, operands: dict[str, TensorLike], results: int = 1, **options: Any
    ) -> Any:
        outputs = self._step(operator, operands, results, options)
        return outputs[0] if results == 1 else Indexed(*outputs) if results else None

    def _step(
        self, operator: str, operands: dict[str, TensorLike], results: int, options: dict[str, Any]
    ) -> list[Traced]:
        fields: dict[str, Any] = {}
        for name, value in operands.items():
            operand = self._operand(name, value, operator)
            if name[-1] == "]":
                fields.setdefault(name.partition("[")[0], []).append(operand)
            else:
                fields[name] = operand
        sizes: list[dict[str, Any]] = []
        for name, value in options.items():
            if type(value) in (int, float, str, bool):
                fields[name] = value
            elif isinstance(value, np.dtype):
                fields[name] = wire.dtype_number(value)
            elif isinstance(value, tuple):
                convert = self._subscript if name == "subscripts" else self._integer
                fields[name] = [
                    convert(each, sizes, field=name, item=at) for at, each in enumerate(value)
                ]
            elif value is not None:
                fields[name] = self._integer(value, sizes, field=name)
        return self._add_step(operator, fields, results, sizes)

    def _integer(self, value: Any, sizes: list[dict[str, Any]], **place: Any) -> Any:
        """A size is left to the server, and a number stands in for it."""
        if not isinstance(value, Traced):
            return value
        sizes.append({**place, "variable": self._variable(place["field"], value)})
        return 0

    def _subscript(self, value: Any, sizes: list[dict[str, Any]], **place: Any) -> Any:
        if value is None or value is ...:
            return {"new_axis": True} if value is None else {"ellipsis": True}
        if not isinstance(value, slice):
            return {"tensor": value.position} if isinstance(value, TensorAt) else {"index": value}
        bounds = {"start": value.start, "end": value.stop, "step": value.step}
        given = [(name, bound) for name, bound in bounds.items() if bound is not None]
        return {"slice": {n: self._integer(bound, sizes, **place, bound=n) for n, bound in given}}

    def _record(self, steps: Callable[["Program"], Any]) -> Any:
        return steps(self)

    def _record_map(self, body: Callable[..., Any], xs: tuple[TensorLike, ...]) -> Any:
        operands = self._operands("map: xs", xs)
        block, returned = self._body(body, len(xs))
        stacks = self._add_step("map", {"body": block, "xs": operands}, len(block.outputs))
        return refilled(returned, iter(stacks))

    def _record_scan(
        self, combine: Callable[[Any, Any], Any], init: Any, xs: Any, reverse: bool
    ) -> Any:
        init, xs = self._nest("scan: init", init), self._nest("scan: xs", xs)

        def body(*parameters: Traced) -> Any:
            returned = combine(*refilled((init, xs), iter(parameters)))
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise InvalidArgument("scan: combine_fn must return a pair: the state, and y")
            return arranged_as(init, returned[0], "scan: init and the next state"), returned[1]

        def in_order(tensors: Sequence[Any]) -> Sequence[Any]:
            return [self.flip(each, 0) for each in tensors] if reverse else tensors

        state, rows = leaves(init), in_order(leaves(xs))
        fields = {
            "init": self._operands("scan: init", state),
            "xs": self._operands("scan: xs", rows),
        }
        block, returned = self._body(body, len(state) + len(rows))
        results = self._add_step("scan", {"body": block, **fields}, len(block.outputs))
        return refilled(returned, iter([*results[: len(state)], *in_order(results[len(state) :])]))

    def _record_cond(
        self,
        pred: TensorLike,
        true_fn: Callable[..., Any],
        false_fn: Callable[..., Any],
        operands: Sequence[TensorLike],
    ) -> Any:
        if not isinstance(operands, tuple | list):
            raise InvalidArgument(
                f"cond: operands is of type {type(operands).__name__}; it must be a tuple"
            )
        operands = self._nest("cond: operands", tuple(operands))
        tensors = leaves(operands)
        fields = {
            "pred": self._operand("cond: pred", pred),
            "operands": self._operands("cond: operands", tensors),
        }

        def if_true(*parameters: Traced) -> Any:
            return true_fn(*refilled(operands, iter(parameters)))

        def if_false(*parameters: Traced) -> Any:
            other = false_fn(*refilled(operands, iter(parameters)))
            return arranged_as(returned, other, "cond: the results of true_fn and false_fn")

        fields["true_branch"], returned = self._body(if_true, len(tensors))
        fields["false_branch"], _ = self._body(if_false, len(tensors))
        return refilled(returned, iter(self._add_step("cond", fields, len(leaves(returned)))))

    def _nest(self, argument: str, nest: Any) -> Any:
        """A list of numbers is one tensor. Other lists, and tuples and dicts, hold several."""
        if isinstance(nest, list) and nest and all(map(np.isscalar, leaves(nest))):
            return self._traced(self._variable(argument, nest))
        return map_items(functools.partial(self._nest, argument), nest)

    def _body(self, body: Callable[..., Any], parameters: int) -> tuple[program_pb2.Program, Any]:
        """With the arrangement of what it returned."""
        block = program_pb2.Program(parameters=itertools.islice(self._names, parameters))
        return block, self._record_body(block, lambda: body(*map(self._traced, block.parameters)))

    def _row_function(
        self, body: Callable[[Mapping[str, Traced]], Any], columns: Sequence[str]
    ) -> tuple[program_pb2.Program, tuple[str, ...]]:
        """A body that takes a table's row, and the columns that it has parameters for."""
        if not callable(body):
            raise InvalidArgument(f"where is of type {type(body).__name__}; it must be a function")
        block = program_pb2.Program()
        row = TracedRow(self, block, columns, self._names)
        self._record_body(block, lambda: body(row))
        if not block.outputs:
            raise InvalidArgument("where returned nothing; it must return one bool for a row")
        row[next(iter(row.read), columns[0])]  # A body needs at least one.
        return block, tuple(row.read)

    def _record_body(self, block: program_pb2.Program, body: Callable[[], Any]) -> Any:
        if len(self._open_blocks()) > wire.MAP_DEPTH:
            raise wire.maps_too_deep()
        self._blocks.append(block)
        self._parameters.start_copying()
        try:
            return self._set_outputs(body())
        finally:
            self._blocks.pop()

    def _add_step(
        self, operator: str, fields: dict[str, Any], results: int, sizes: Sequence[Any] = ()
    ) -> list[Traced]:
        block, names = self._open_blocks()[-1], list(itertools.islice(self._names, results))
        self._steps += 1
        if self._steps > wire.PROGRAM_STEPS:  # Now, since tracing the rest may take long.
            raise wire.program_too_long()
        if sizes:
            operator, fields = "sized", {"step": {operator: fields}, "sizes": sizes}
        block.steps.add(results=names, **{operator: fields})
        return [Traced(self, block, name) for name in names]

    def _traced(self, variable: str) -> Traced:
        return Traced(self, self._blocks[-1], variable)

    def _standing_for(self, argument: TensorLike, variable: str) -> Traced:
        parameter = self._traced(variable)
        parameter._tell_caller = functools.partial(check_rebinding, argument)
        return parameter

    def _set_outputs(self, returned: Any) -> Any:
        """Gives the arrangement of `returned`, without its tensors."""
        names = [self._variable("an output", value) for value in leaves(returned)]
        self._blocks[-1].outputs.extend(names)
        return refilled(returned, iter(names))

    def _operands(self, argument: str, values: Sequence[TensorLike]) -> list[Any]:
        return [self._operand(f"{argument}[{at}]", value) for at, value in enumerate(values)]

    def _operand(self, argument: str, value: TensorLike, operator: str = "") -> Any:
        if type(value) is Traced and self._blocks and value._block is self._blocks[-1]:
            return {"variable": value._variable}
        argument = f"{operator}: {argument}" if operator else argument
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
                raise outside(argument)
            return value._variable
        if isinstance(value, Handle):
            self._residents.append(value._resident)
            return self[value._resident.name]._variable
        return self._input(argument, value)

    def _input(self, argument: str, value: TensorLike) -> str:
        if isinstance(value, Traced):
            raise outside(argument)
        if isinstance(value, Handle):
            self._residents.append(value._resident)
            return self._parameter(self._parameters.add(value._resident.name))
        return self._parameter(self._parameters.place_of(argument, value))

    def _parameter(self, position: int) -> str:
        names = self._open_blocks()[0].parameters
        if position == len(names):
            names.append(next(self._names))
        return names[position]

    def _open_blocks(self) -> list[program_pb2.Program]:
        if not self._blocks:
            raise outside("an operand")
        return self._blocks
