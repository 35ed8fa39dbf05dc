"""Assembles a shader's source from the files in `wgsl/`.

The files are WGSL with `$name` substitutions, `#include FILE`, and `#if FLAG`, `#elif FLAG`,
`#else` and `#end`.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from string import Template
from typing import NamedTuple

from kernelwire.dtypes import BFLOAT16, DType
from kernelwire_server.devices.vulkan.memory import TEXTURE_FORMATS

KINDS = {"b": "BOOL", "u": "UNSIGNED", "i": "SIGNED", "f": "FLOAT"}


class Operand(NamedTuple):
    name: str
    dtype: DType
    texture: bool
    written: bool


class Variant(NamedTuple):
    """Everything that a pipeline depends on. Shapes and strides are not among it."""

    file: str
    op: str
    operands: tuple[Operand, ...]
    generated: str
    """Source that the file expects to find beside it."""


def source(variant: Variant) -> str:
    parts = [_expand("grid.wgsl"), _expand("numbers.wgsl")]
    parts += [_accessors(operand, i) for i, operand in enumerate(variant.operands, 1)]
    parts.append(Template(_expand(variant.file, {variant.op})).substitute(op=variant.op.upper()))
    return "\n".join([*parts, variant.generated])


def type_of(dtype: DType) -> str:
    return f"Type({'BFLOAT' if dtype == BFLOAT16 else KINDS[dtype.kind]}, {8 * dtype.itemsize})"


def _accessors(operand: Operand, binding: int) -> str:
    name, dtype, texture, written = operand
    if name.startswith("atomic_"):  # Plain words, for the kernel's own atomics.
        return f"@group(0) @binding({binding}) var<storage, read_write> {name}: array<atomic<u32>>;"
    atomic = written and dtype.itemsize < 4
    flags = {
        f"size{dtype.itemsize}": True,
        "texture": texture,
        "written": written,
        "atomic": atomic,
        "readable": not (atomic or (written and texture)),
    }
    return Template(_expand("operand.wgsl", [flag for flag in flags if flags[flag]])).substitute(
        x=name,
        type=type_of(dtype),
        binding=binding,
        access="read_write" if written else "read",
        format=TEXTURE_FORMATS[dtype.itemsize],
    )


def _expand(file: str, flags: Collection[str] = ()) -> str:
    return "\n".join(_chosen_lines(Path(__file__).with_name("wgsl") / file, flags))


def _chosen_lines(path: Path, flags: Collection[str]) -> Iterator[str]:
    conditions: list[list[bool]] = []  # For each open `#if`, whether each branch so far was taken.
    for line in path.read_text().splitlines():
        keeping = all(branches[-1] for branches in conditions)
        match line.split():
            case ["#if", flag]:
                conditions.append([flag in flags])
            case ["#elif", flag]:
                conditions[-1].append(flag in flags and not any(conditions[-1]))
            case ["#else"]:
                conditions[-1].append(not any(conditions[-1]))
            case ["#end"]:
                conditions.pop()
            case ["#include", file] if keeping:
                yield _expand(file, flags)
            case _ if keeping:
                yield line
