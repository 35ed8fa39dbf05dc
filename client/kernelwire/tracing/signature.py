"""What a function takes, and how a call's arguments find their places."""

import contextlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kernelwire import wire
from kernelwire.dtypes import DType
from kernelwire.errors import InvalidArgument
from kernelwire.tracing import nesting
from kernelwire.v1 import signature_pb2


class Dimension(NamedTuple):
    """A size that may vary. Dimensions with one name have one size."""

    name: str
    min: int
    max: int | None


class InputInfo(NamedTuple):
    """The dtype and the shape are None if any will do."""

    name: str
    dtype: DType | None = None
    shape: tuple[int | Dimension, ...] | None = None


def input_info(message: signature_pb2.InputInfo | signature_pb2.OutputInfo) -> InputInfo:
    if not message.dtype:
        return InputInfo(message.name)
    shape = tuple(map(_dimension, message.shape))
    return InputInfo(message.name, wire.dtype_numbered(message.dtype), shape)


def outputs_of(info: signature_pb2.FunctionInfo) -> list[signature_pb2.OutputInfo]:
    """With their names, which a file leaves to follow from their nest."""
    outputs = [signature_pb2.OutputInfo(name=name) for name in nesting.output_names(info.outputs)]
    for output, declared in zip(outputs, info.output_tensors, strict=False):
        output.MergeFrom(declared)
    return outputs


def _dimension(size: signature_pb2.Dimension) -> int | Dimension:
    most = size.max if size.HasField("max") else None
    if most == size.min:
        return most
    scale, offset = (
        f"{size.scale}*" * size.HasField("scale"),
        f"{size.offset:+}" * bool(size.offset),
    )
    return Dimension(f"{scale}{size.symbol}{offset}", size.min, most)


def parameters_of(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that take one tensor by position."""
    _, *parameters = inspect.signature(fn).parameters.values()
    return [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def in_order(names: Sequence[str], given: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """One argument for each name."""
    rest = names[len(given) :]
    if len(given) > len(names) or named.keys() != set(rest):
        by_name = f", and {', '.join(named)} by name" if named else ""
        raise InvalidArgument(
            f"the function takes ({', '.join(names)}), and got {len(given)} by position{by_name}"
        )
    return [*given, *(named[name] for name in rest)]


def bound_by_name(
    fn: Callable[..., Any], given: Sequence[Any], named: Mapping[str, Any]
) -> Sequence[Any]:
    """For a Python function. Only its last parameters can be left to their defaults."""
    if not named:
        return given
    parameters = parameters_of(fn)
    while parameters[len(given) :] and parameters[-1].name not in named:
        if parameters[-1].default is inspect.Parameter.empty:
            break
        parameters.pop()
    return in_order([each.name for each in parameters], given, named)


def inputs_among(
    info: signature_pb2.FunctionInfo, given: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """The fixed arguments may be left out, and otherwise must be as they were exported."""
    names = [each.name for each in info.inputs]
    if not (info.fixed or info.arguments.items or info.keyword_only):
        return in_order(names, given, named)
    every = names.copy()
    for fixed in info.fixed:
        every.insert(fixed.position, fixed.name)
    if (outer := info.arguments.items) and len(given) + len(named) == len(outer):
        _check_positions(info, [each.name for each in outer], given)
        with contextlib.suppress(InvalidArgument):  # The leaves may have been given one by one.
            pairs = zip(outer, in_order([each.name for each in outer], given, named), strict=True)
            leaves = [leaf for pair in pairs for leaf in nesting.leaves_as(*pair)]
            given, named = (), dict(zip(every, leaves, strict=True))
    if len(given) + len(named.keys() & set(names)) <= len(names):
        every = [*names, *(each.name for each in info.fixed)]
    left_out = {each.name for each in info.fixed} - named.keys() - set(every[: len(given)])
    every = [name for name in every if name not in left_out]
    _check_positions(info, every, given)
    arguments = dict(zip(every, in_order(every, given, named), strict=True))
    for fixed in info.fixed:
        if fixed.name in arguments and repr(arguments[fixed.name]) != fixed.value:
            raise InvalidArgument(
                f"{fixed.name} must be {fixed.value}, as it was when the model was exported"
            )
    return [arguments[name] for name in names]


def _check_positions(
    info: signature_pb2.FunctionInfo, names: Sequence[str], given: Sequence[Any]
) -> None:
    if misplaced := [name for name in names[: len(given)] if name in info.keyword_only]:
        raise InvalidArgument(
            f"{', '.join(misplaced)} came by position, where the model's forward may take another "
            f"argument; pass by name, as {misplaced[0]}=..."
        )
