"""Loads a .pt2 file, and makes inputs of several sizes from its example.

`torch.export.load` trusts its file: it unpickles objects, loads compiled libraries, and evaluates
text as Python. So the file is read first, and refused if it has more than tensors and a graph.
"""

import ast
import json
import os
import pickle
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import sympy
import torch
import torch.ao.quantization.fx._decomposed  # The operators of PT2E's models.
from torch.export.pt2_archive._package import PT2ArchiveReader, load_pt2
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions as size_functions

import kernelwire as kw
from kernelwire.errors import show_name
from kernelwire_command.export.source import Case, Source

_GRAPH, _CONSTANTS = "models/model.json", "data/constants/model_constants_config.json"
# PyTorch writes the strings under these keys into the Python code of the graph.
_NAME_KEYS = re.compile(r"(.*_)?names?|target|fqn")
_NAME = re.compile(r"[\w./: +-]*")
# In the nesting of inputs and outputs, these make it import a module, or end a quoted key.
_IN_SPECS = re.compile(r"__enum__|default_factory|['(]|\\u00[0-7]")
# PyTorch then unpickles only tensors and plain data, even where its own code asks for more.
_ONLY_TENSORS = {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "0"}


def load(path: Path) -> Source:
    _check_sums(path)
    with path.open("rb") as file:
        graph = _checked_graph(path, PT2ArchiveReader(file))
        _stand_in_for_classes(graph)
        file.seek(0)
        try:
            with mock.patch.dict(os.environ, _ONLY_TENSORS):
                exported = load_pt2(file).exported_programs["model"]
        except pickle.UnpicklingError as error:
            name = re.search(r"GLOBAL (\S+)", str(error))
            raise _unsafe(path, f"a pickled {name[1] if name else 'object'}") from None
    module = exported.module(check_guards=False)  # It would run the guards' text as Python.
    cases = {case.label: case for case in _cases(exported, module)}
    return Source(
        module, lambda weights: kw.from_torch(exported, weights=weights), [*cases.values()]
    )


def _check_sums(path: Path) -> None:
    """PyTorch's reader doesn't."""
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        damaged = str(error)
    if damaged:
        raise kw.DataLoss(f"{path} is damaged ({damaged})")


def _checked_graph(path: Path, archive: Any) -> Any:
    names = archive.get_file_names()
    if any(name.startswith("data/aotinductor/") for name in names):
        raise _unsafe(path, "a library that AOTInductor compiled")
    if [name for name in names if name.startswith("models/")] != [_GRAPH]:
        raise kw.InvalidArgument(f"{path} must hold the one program that torch.export.save writes")
    constants = json.loads(archive.read_bytes(_CONSTANTS))["config"] if _CONSTANTS in names else {}
    for name, constant in constants.items():
        if not constant["path_name"].startswith("tensor_"):
            raise _unsafe(path, f"the pickled object {name}")
    graph = json.loads(archive.read_bytes(_GRAPH))
    for key, text in _strings(graph):
        if key == "expr_str":
            is_plain = _is_arithmetic(ast.parse(text, mode="eval").body)
        elif key in ("in_spec", "out_spec"):
            is_plain = not _IN_SPECS.search(text)
        else:
            is_plain = not _NAME_KEYS.fullmatch(key) or bool(_NAME.fullmatch(text))
        if not is_plain:
            raise _unsafe(path, f"the {key} {show_name(text)}")
    return graph


def _unsafe(path: Path, what: str) -> kw.Error:
    return kw.InvalidArgument(
        f"{path} holds {what}, which could run code; if you trust it, convert it in Python with "
        "kw.from_torch(torch.export.load(...))"
    )


def _strings(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """All that are in some JSON, each after its key."""
    if isinstance(value, dict):
        for inner, each in value.items():
            yield from _strings(each, inner)
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each, key)
    elif isinstance(value, str):
        yield key, value


def _is_arithmetic(node: ast.expr) -> bool:
    """Whether it only builds a SymPy expression. SymPy evaluates a string argument, too."""
    match node:
        case ast.Call(ast.Name("Symbol" | "Float"), [ast.Constant(str(text))], keywords):
            return bool(re.fullmatch(r"[\w.+-]+", text)) and all(
                _is_arithmetic(each.value) for each in keywords
            )
        case ast.Call(ast.Name(name), operands, []):
            kind = getattr(size_functions, name, None) or getattr(sympy, name, None)
            is_term = isinstance(kind, type) and issubclass(kind, sympy.Basic)
            return is_term and all(map(_is_arithmetic, operands))
        case ast.UnaryOp(_, operand):
            return _is_arithmetic(operand)
    return isinstance(node, ast.Name) or isinstance(getattr(node, "value", None), int | float)


def _stand_in_for_classes(graph: Any) -> None:
    """An output may be of a class that isn't here, such as a `ModelOutput`. Its fields will do."""
    specs = (json.loads(text) for key, text in _strings(graph) if key == "out_spec")
    for key, name in _strings(list(specs)):
        if key == "type" and name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
            pytree.register_pytree_node(
                type("Output", (), {}),
                lambda output: ([], None),
                lambda fields, context: list(fields),
                serialized_type_name=name,
            )


def _cases(exported: Any, module: Any) -> Iterator[Case]:
    """With the example's sizes, and with the least and with larger ones where those are dynamic."""
    nodes = exported.graph.find_nodes(op="placeholder")
    specs = zip(nodes, exported.graph_signature.input_specs, strict=True)
    declared = [node.meta["val"] for node, spec in specs if spec.kind.name == "USER_INPUT"]
    examples = pytree.tree_leaves(exported.example_inputs) or [None] * len(declared)
    hints = _hints(declared)
    ranges = {each: exported.range_constraints[each] for each in hints}
    least = {each: 1 if bounds.lower <= 2 else bounds.lower for each, bounds in ranges.items()}
    larger = {each: min(2 * hints[each], bounds.upper) for each, bounds in ranges.items()}

    def case(sizes: Mapping[Any, Any]) -> Case:
        inputs = [_resized(*pair, sizes) for pair in zip(declared, examples, strict=True)]
        arguments, named = exported.call_spec.in_spec.unflatten(inputs)

        def theirs() -> Any:
            buffers = {name: each.clone() for name, each in module.named_buffers()}
            return torch.func.functional_call(module, buffers, arguments, named)

        label = ", ".join(str([*each.shape] if torch.is_tensor(each) else each) for each in inputs)
        return Case(label, lambda s, fn: s.run(fn, *arguments, **named), theirs, sizes == hints)

    return map(case, (hints, least, larger))


def _hints(declared: Any) -> dict[Any, int]:
    """The value that each symbol had in the example."""
    sizes = (size for each in declared for size in getattr(each, "shape", [each]))
    nodes = [size.node for size in sizes if isinstance(size, torch.SymInt)]
    equations = [node.expr - node.hint for node in nodes if node.expr.free_symbols]
    return dict(sympy.solve(equations, dict=True)[0]) if equations else {}


def _resized(declared: Any, example: Any, sizes: Mapping[Any, Any]) -> Any:
    """The example's values are repeated, since others might be invalid, as indices can be."""
    if isinstance(declared, torch.SymInt):
        return int(declared.node.expr.subs(sizes))
    if not isinstance(declared, torch.Tensor):
        return declared
    shape = [_resized(size, None, sizes) for size in declared.shape]
    if example is None or not example.numel():
        example = torch.rand(shape).to(declared.dtype)
    for axis, size in enumerate(shape):
        places, length = torch.arange(size), max(example.shape[axis], 1)
        example = example.index_select(axis, places % length)
        if example.is_floating_point():  # Exact repeats would tie, in an order that is unspecified.
            factors = 1 - places // length * (axis + 1) / 37
            example = (example.movedim(axis, -1) * factors).to(example.dtype).movedim(-1, axis)
    return example.detach()
