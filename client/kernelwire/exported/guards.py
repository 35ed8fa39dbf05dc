"""What an export assumed of its sizes beyond their ranges, such as the branch that a model took."""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_leaves_with_path

from kernelwire.exported.sizes import FOLDS, Sizes, Unsupported
from kernelwire.tracing.program import Program

_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.And: operator.and_, ast.Or: operator.or_},
    ast.Pow: operator.pow,
}
# An export assumes that no size is 1, only so as to pick strides. Its graph holds for 1 too.
_ONLY_NOT_ONE = re.compile(r"(?!.*(%| - |-1 \*))(.* (!= 1|> 1|>= 2)|(1 !=|1 <|2 <=) .*)")
_ROUNDINGS = ("math.ceil", "math.floor", "math.trunc", "round")


def require_guards(
    p: Program, exported: Any, names: Sequence[str], examples: Sequence[Any], sizes: Sizes
) -> list[str]:
    """Gives those that it can't check. `names` and `examples` are of the flattened arguments."""
    unchecked = []
    known: dict[str, tuple[str, Any]] = {}
    for position, source in _sources(exported):
        name, example = names[position], examples[position]
        if isinstance(example, torch.SymInt):
            known[source] = name, example
        for axis, size in enumerate(getattr(example, "shape", ())):
            known[f"{source}.size()[{axis}]"] = f"{name}.shape[{axis}]", size

    for code in dict.fromkeys(exported._guards_code):
        tree = ast.parse(code, mode="eval").body
        text = shown = ast.unparse(tree)
        used = {source: each for source, each in known.items() if source in text}
        for source, (name, _) in used.items():
            shown = shown.replace(source, name)
        # Inputs arrive in any layout, so what it says of strides doesn't matter.
        if "L[" in shown or (isinstance(tree, ast.Compare) and _ONLY_NOT_ONE.fullmatch(text)):
            continue
        try:
            values = {source: sizes.of(size) for source, (_, size) in used.items()}
            holds = _value(tree, values)
        except (Unsupported, KeyError, AttributeError):
            unchecked.append(f"the condition {shown}")
            continue
        # One such as `a * b != a` is only another way to say that no size is 1.
        if " != " in text and isinstance(tree, ast.Compare) and max(map(text.count, used)) > 1:
            holds = functools.reduce(operator.or_, [each == 1 for each in values.values()], holds)
        if holds is not True:
            p._apply("require", {"condition": holds}, 0, message=f"the export assumes {shown}")
    return unchecked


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
        if group.idx or names:
            name = key.key if group.idx else names[key.idx]
            starred, _, number = name.rpartition("_")
            yield position, f"L[{name!r}]{keystr(rest)}"
            yield position, f"L[{starred!r}][{number}]{keystr(rest)}"


def _value(node: ast.expr, sizes: dict[str, Any]) -> Any:
    operands: Sequence[ast.expr]
    match node:
        case ast.Constant(number):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, sizes)
        case ast.UnaryOp(ast.Not(), operand):
            return _value(operand, sizes) == 0
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            combine, operands = _OPERATORS[type(op)], [left, right]
        case ast.BoolOp(logic, operands):
            combine = _OPERATORS[type(logic)]
        case ast.Call(ast.Name("max" | "min" as name), operands):
            combine = FOLDS[name.capitalize()]
        case ast.Call(function, [operand]) if ast.unparse(function) in (
            "torch.sym_float",
            *_ROUNDINGS,
        ):
            value, method = _value(operand, sizes) * 1.0, ast.unparse(function).rpartition(".")[2]
            return value if method == "sym_float" else getattr(value, method)()
        case _:
            return sizes[ast.unparse(node)]
    return functools.reduce(combine, [_value(each, sizes) for each in operands])
