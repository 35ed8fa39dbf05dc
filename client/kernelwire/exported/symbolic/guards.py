"""What an export assumed of its sizes, such as the branch that a model took, as checks of a call.

None is left out. PyTorch records a question only once, so a guard that it made to pick strides
may also be the only sign of a branch in the model.
"""

import ast
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.utils._pytree import keystr, tree_leaves_with_path
from torch.utils._sympy.printers import PythonPrinter

from kernelwire.exported.symbolic.numbers import Arithmetic, Unsupported
from kernelwire.exported.symbolic.sizes import line_of
from kernelwire.exported.symbolic.squeezes import assumed_by_squeezes

_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.And: operator.and_, ast.Or: operator.or_},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"abs": abs, "max": max, "min": min, "round": round},
    **{"torch.sym_max": max, "torch.sym_min": min},
    **{"torch.sym_float": float, "torch._sym_sqrt": math.sqrt},
    **{f"math.{name}": each for name, each in vars(math).items() if callable(each)},
}


class Size(NamedTuple):
    """A dimension of an input or, with no axis, an integer input."""

    position: int
    axis: int | None
    shown: str


class Guard(NamedTuple):
    code: str
    """In Python, as PyTorch prints it."""
    sizes: Mapping[str, Any]
    """Each term of the code is a `Size`, or the code of an expression of other terms."""


def guards_of(exported: Any, names: Sequence[str], examples: Sequence[Any]) -> Iterator[Guard]:
    """The export's own. `names` and `examples` are of its flattened arguments."""
    sizes, terms = _sizes(names, examples), _symbols(names, examples)
    for position, source in _sources(exported):
        terms |= {
            source if size.axis is None else f"{source}.size()[{size.axis}]": size
            for size, _ in sizes
            if size.position == position
        }
    for code in exported._guards_code:
        # An input travels as its values alone, whatever its layout was.
        if ".stride()" not in code and ".storage_offset()" not in code:
            yield Guard(code, terms)

    symbolic = [(size, each.node) for size, each in sizes if isinstance(each, torch.SymInt)]
    conditions = list(assumed_by_squeezes(exported))
    for environment in {node.shape_env for _, node in symbolic}:
        conditions += [
            each
            for each in map(environment.replace, _unlisted(exported, environment))
            if all(symbol.name in terms for symbol in each.free_symbols)
        ]
    # The signature has the ranges and relations of dimensions, as long as they are linear.
    for size, node in symbolic:
        own = sympy.Symbol(f"size_{len(terms)}")
        terms[own.name] = size
        if size.axis is None or not line_of(node.expr):
            conditions.append(sympy.Eq(own, node.expr))
        if size.axis is None and (bounds := exported.range_constraints.get(node.expr)):
            conditions += [own >= bounds.lower] * bool(bounds.lower > 2)
            conditions += [own <= bounds.upper] * bool(bounds.upper < 2**63)
    yield from (Guard(PythonPrinter().doprint(each), terms) for each in conditions)


def _unlisted(exported: Any, environment: Any) -> Iterator[Any]:
    """Conditions that PyTorch may have left out of both the guards' code and the graph."""
    for assertions in environment.deferred_runtime_asserts.values():
        yield from (each.expr for each in assertions)
    if not exported._guards_code:  # As after a loaded export is decomposed.
        for each in environment.guards:
            if not any(map(environment.var_to_sources.get, each.expr.free_symbols)):
                yield each.expr


def guards_from(
    conditions: Iterable[Any], names: Sequence[str], examples: Sequence[Any]
) -> list[Guard]:
    """Of conditions in the symbols of `examples`."""
    terms = _symbols(names, examples)
    return [Guard(PythonPrinter().doprint(each), terms) for each in conditions]


def require(arithmetic: Arithmetic, guard: Guard, value_of: Callable[[Size], Any]) -> None:
    """Raises `Unsupported` if it can't be checked."""

    class Named(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            may_be_a_term = isinstance(node, ast.Name | ast.Subscript | ast.Attribute)
            term = guard.sizes.get(ast.unparse(node)) if may_be_a_term else None
            if isinstance(term, str):
                return self.visit(_parsed(term))
            if term is None:
                return self.generic_visit(node)
            values[term.shown] = value_of(term)
            return ast.Name(term.shown)

    values: dict[str, Any] = {}
    tree = Named().visit(_parsed(guard.code))
    try:
        holds = _value(arithmetic.apply, tree, values)
    except Unsupported:
        raise Unsupported(f"the condition {ast.unparse(tree)}") from None
    arithmetic.require(holds, f"the export assumes {ast.unparse(tree)}")


def _parsed(code: str) -> ast.expr:
    return ast.parse(code, mode="eval").body


def _value(apply: Callable[..., Any], node: ast.expr, values: Mapping[str, Any]) -> Any:
    operands: Sequence[ast.expr]
    match node:
        case ast.Constant(int() | float() as number):  # A slice's open end may pass an int64.
            return number if number < 2**63 else float(number)
        case ast.Name(name) if name in values:
            return values[name]
        case ast.Attribute(ast.Name("math"), "inf") | ast.Name("inf"):
            return math.inf
        case ast.IfExp(test, body, other):
            return apply(torch.sym_ite, *(_value(apply, x, values) for x in (test, body, other)))
        case ast.UnaryOp(op, operand):
            function, operands = _OPERATORS.get(type(op)), [operand]
        case ast.BinOp(left, binary, right) | ast.Compare(left, [binary], [right]):
            function, operands = _OPERATORS.get(type(binary)), [left, right]
        case ast.BoolOp(logic, operands):
            function = _OPERATORS[type(logic)]
        case ast.Call(callee, operands):
            function = _FUNCTIONS.get(ast.unparse(callee))
        case _:
            function = None
    if function is None:
        raise Unsupported
    first, *rest = [_value(apply, each, values) for each in operands]
    step = functools.partial(apply, function)
    return functools.reduce(step, rest, first) if rest else step(first)


def _sizes(names: Sequence[str], examples: Sequence[Any]) -> list[tuple[Size, Any]]:
    """Each with its example."""
    sizes = []
    for position, (name, example) in enumerate(zip(names, examples, strict=True)):
        if isinstance(example, int | torch.SymInt):
            sizes.append((Size(position, None, name), example))
        for axis, size in enumerate(getattr(example, "shape", ())):
            sizes.append((Size(position, axis, f"{name}.shape[{axis}]"), size))
    return sizes


def _symbols(names: Sequence[str], examples: Sequence[Any]) -> dict[str, Any]:
    """Each one in terms of the first size that has it."""
    terms: dict[str, Any] = {}
    for size, example in reversed(_sizes(names, examples)):
        if isinstance(example, torch.SymInt) and (line := line_of(example.node.expr)):
            symbol, scale, offset = line
            terms[own := f"size_{len(terms)}"] = size
            terms[symbol.name] = size if line[1:] == (1, 0) else f"({own} - {offset}) // {scale}"
    return terms


def _sources(exported: Any) -> Iterator[tuple[int, str]]:
    """Each way in which a guard may name an argument, after its position."""
    spec, names = (
        exported.call_spec.in_spec,
        exported.module_call_graph[0].signature.forward_arg_names,
    )
    for (group, key, *rest), position in tree_leaves_with_path(
        spec.unflatten(range(spec.num_leaves))
    ):
        yield position, f"L['flat_args'][{position}]"
        if group.idx:
            yield position, f"L['kwargs'][{key.key!r}]{keystr(rest)}"
        if group.idx or names:
            name = key.key if group.idx else names[key.idx]
            starred, _, number = name.rpartition("_")
            yield position, f"L[{name!r}]{keystr(rest)}"
            yield position, f"L[{starred!r}][{number}]{keystr(rest)}"
