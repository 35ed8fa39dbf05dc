"""Turns an expression into WGSL that calls the functions of chain.wgsl."""

import functools
from collections.abc import Sequence

from kernelwire.dtypes import FLOAT64, FLOATS, DType
from kernelwire_server.devices.device import Expression, Node
from kernelwire_server.devices.vulkan.layout import Unsupported, as_bits, is_vectors
from kernelwire_server.devices.vulkan.memory import GpuView
from kernelwire_server.devices.vulkan.shaders import type_of

_TESTS = {"eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf"}
_CHOICES = {"maximum", "minimum", "relu"}
_CHEAP = {"cast", "where", "add", "sub", "mul", "abs", "neg"} | _TESTS | _CHOICES


class Chain:
    """The parts of a shader that depend on an expression and its sources' dtypes."""

    def __init__(self, expression: Expression, sources: tuple[DType, ...]) -> None:
        dtypes = [*sources, *(node.dtype for node in expression)]
        self.dtype = dtypes[-1]
        self.names = " ".join(f"source{i}" for i in range(len(sources)))
        costly = sum(node.op not in _CHEAP for node in expression)
        self.cost = len(sources) + 1 + len(expression) // 4 + 4 * costly
        """Of one value, in elements moved."""
        # Four copies of a long chain would run no faster, and take far longer to compile.
        self.source = _source(expression, dtypes, unrolled=costly <= 1 and len(expression) <= 12)


chain_of = functools.lru_cache(1024)(Chain)


def bindable(view: GpuView) -> GpuView:
    """A chain can move float64 values, as bits."""
    return as_bits(view) if view.dtype == FLOAT64 else view


def in_vectors(sources: Sequence[GpuView]) -> bool:
    """Whether, in every source, each four are an aligned vector or one element repeated."""
    *outer, row = sources[0].shape
    whole_rows = row % 4 == 0 or not outer
    return whole_rows and all(view.strides[-1] == 0 or is_vectors(view) for view in sources)


def _source(expression: Expression, dtypes: Sequence[DType], unrolled: bool) -> str:
    count = len(dtypes) - len(expression)

    def each(template: str, separator: str = "\n") -> str:
        return separator.join(template.replace("#", str(i)) for i in range(count))

    steps = [f"let v{i} = {_value(node, dtypes)};" for i, node in enumerate(expression, count)]
    lane = f"values = Quad(values[1], values[2], values[3], chain({each('lane_of(q#, i)', ', ')}));"
    if unrolled:
        lanes = " ".join(f"{{ let i = {i}u; {lane} }}" for i in range(4))
    else:
        lanes = f"for (var i = 0u; i < 4u; i++) {{ {lane} }}"
    return f"""
const value_type = {type_of(dtypes[-1])};
const DST = {count}u;

fn chain({each("v#: Bits", ", ")}) -> Bits {{
    {" ".join(steps)}
    return v{len(dtypes) - 1};
}}

fn evaluate(at: Four, vectors: bool) -> Quad {{
    {each("let at# = places_of(at, #u); var q#: Quad;")}
    if vectors {{
        {each("q# = picked(source#_load_vector(at#.x & ~3u), at#);")}
    }} else {{
        {each("q# = source#_gather(at#);")}
    }}
    var values: Quad;
    {lanes}
    return values;
}}
"""


def _value(node: Node, dtypes: Sequence[DType]) -> str:
    op, operands = node.op, [i for i in (node.a, node.b, node.c) if i >= 0]
    if op == "where":
        return f"select(v{node.c}, v{node.b}, !is_zero(v{node.a}))"
    if FLOAT64 in (node.dtype, *(dtypes[i] for i in operands)):
        raise Unsupported

    def arguments(conversion: str = "") -> str:
        return ", ".join(
            f"{conversion}(v{i}, {type_of(dtypes[i])})" if conversion else f"v{i}" for i in operands
        )

    given, result = type_of(dtypes[node.a]), type_of(node.dtype)
    if op == "cast":
        return f"convert(v{node.a}, {given}, {result})"
    if op in _TESTS:
        return f"Bits(u32(test_{op}({arguments()}, {given})), 0u)"
    if op in _CHOICES:
        return f"choose_{op}({arguments()}, {given})"
    if node.dtype in FLOATS:  # Without `opaque`, a driver may skip the rounding between two nodes.
        return f"from_float(opaque(float_{op}({arguments('to_float')})), {result})"
    return f"from_long(long_{op}({arguments('to_long')}, {given}), {result})"
