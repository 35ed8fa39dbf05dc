"""A program and its tensors, apart from how they travel."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from kernelwire.dtypes import DType
from kernelwire.errors import InvalidArgument, show_name
from kernelwire.v1.signature_pb2 import FunctionInfo
from kernelwire_server.devices.view import HostView
from kernelwire_server.operators.registry import Effect

BOUNDS = ("start", "end", "step")
SENT_MODEL = "/"
"""Stands for any model that is not served. No file's name has this."""
SERVER = "\0"
"""The owner of the served functions. No caller's name has this."""
_MOST_MARKED = 8


class Malformed(InvalidArgument):
    """A fault in the program itself, whatever its inputs. No branch hides one."""


class Inline(NamedTuple):
    """A tensor that came with the call or the function, in CPU memory."""

    view: HostView
    weak: bool = False
    owned: bool = False
    """Its storage is a pool buffer that nothing else will use."""
    counts_as: DType | None = None


class Stored(NamedTuple):
    """A tensor in the call's session."""

    name: str


Variable: TypeAlias = str | int
"""The name of a parameter or of an earlier step's result, or the number of a graph's literal."""

Input: TypeAlias = Inline | Stored
Operand: TypeAlias = Input | Variable


class SizeArgument(NamedTuple):
    """Where an integer that is known only at run time goes among a step's options."""

    field: str
    item: int | None
    bound: str
    source: str | int
    """A variable's name, or the number of one of the graph's positions."""


class Step(NamedTuple):
    operator: str
    operands: dict[str, Operand]
    options: dict[str, Any]
    sizes: Sequence[SizeArgument] = ()
    results: Sequence[str] = ()


class Dimension(NamedTuple):
    """As the message of that name."""

    min: int
    max: int | None
    symbol: str
    scale: int
    offset: int


class Parameter(NamedTuple):
    name: str
    dtype: DType | None
    shape: Sequence[Dimension]


class Block(NamedTuple):
    """A program's top level, a loop's body, or a branch."""

    parameters: Sequence[str]
    steps: Sequence[Step]
    outputs: Sequence[str] | None
    """None stands for the results of the last step."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class FunctionVersion:
    """A served function, as one file has it."""

    info: FunctionInfo
    """Its `state` lacks that of the served functions which it runs."""
    names: Sequence[str]
    """Those that calls may give it."""
    digests: Sequence[bytes]
    """Of its constants."""
    nbytes: int
    """Of its steps."""
    charge: object


class Source(NamedTuple):
    """What `service/linker.py` makes a graph from."""

    decode: Callable[["Find"], "Graph"]
    callees: dict[str, "Graph | None"]
    """By the names in its steps. None for a served one."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class Graph:
    """A decoded program. Graphs that have one key and one linkage share their executables."""

    key: tuple[str, bytes | str]
    """The owner, and a function's name or else the program without the next three."""
    names: list[str]
    """Of the session's tensors that it mentions."""
    literals: list[Inline]
    positions: list[int]
    block: Block
    effect: Effect
    callees: Sequence["Graph"]
    """The functions that it runs, and those that they run."""
    steps: int
    inlined_bytes: int
    """Of its message. Both count a callee's at each step that runs it."""
    nbytes: int
    """About what it takes, without the constants."""
    constants: Sequence[Inline] = ()
    """A function's last parameters."""
    parameters: Sequence[Parameter] = ()
    """What a function declares of the others, if anything."""
    state: dict[str, str] = field(default_factory=dict)
    """The names of its models' buffers, each with the served function that it belongs to."""
    batches: bool = False
    """It has `batch`, or runs a function that has."""
    version: FunctionVersion | None = None
    """If it is a served function."""
    versions: Sequence[FunctionVersion] = ()
    """Its own, and those of its callees."""
    source: Source | None = None
    """If it runs a served function and is unlinked. It then has no steps."""
    unlinked: "Graph | None" = None
    """What it was linked from."""
    linkage: bytes = b""
    """Tells apart the graphs with one key that were linked to different functions."""

    @property
    def owner(self) -> str:
        return self.key[0]

    @property
    def is_served(self) -> bool:
        """It is in a served file, as that function or as one that it runs."""
        return self.key[0] == SERVER

    @property
    def name(self) -> str:
        """A function's."""
        return self.key[1] if isinstance(self.key[1], str) else ""

    def check_inputs(self, count: int) -> None:
        if (parameters := len(self.block.parameters) - len(self.constants)) != count:
            names = ", ".join(show_name(each.name) for each in self.parameters)
            raise InvalidArgument(
                f"the program has {parameters} parameters{names and f' ({names})'} and got {count} "
                "inputs"
            )


Find: TypeAlias = Callable[[str], Graph]
"""Gives the function of a name."""


def built_graph(
    owner: str, names: Sequence[str], block: Block, effect: Effect, state: dict[str, str]
) -> Graph:
    """Of steps that the server has made itself, and that no message can hold."""
    # No program's message starts with a zero.
    key = owner, b"\0\0" + hashlib.sha256(repr((names, block)).encode()).digest()
    return Graph(key, list(names), [], [], block, effect, (), len(block.steps), 0, 0, state=state)


def variables_read(step: Step) -> Iterator[str]:
    """The names that a step reads, in its bodies too."""
    yield from (operand for operand in step.operands.values() if type(operand) is str)
    for option in step.options.values():
        if isinstance(option, list):
            yield from (operand for operand in option if type(operand) is str)
        elif isinstance(option, Block):
            yield from option.outputs or ()
            for inner in option.steps:
                yield from variables_read(inner)


def step_label(operator: str, position: int, numbered: bool) -> str:
    """How an error names a step. A single call needs no number."""
    return f"step {position} ({operator})" if numbered else operator


def mark_of(models: Sequence[str]) -> str:
    """A buffer's `TensorSpec.model`. Copies of one file are models with the same buffers."""
    return SENT_MODEL.join([*dict.fromkeys(models)][:_MOST_MARKED]) or SENT_MODEL


def models_in(mark: str) -> list[str]:
    return [name for name in mark.split(SENT_MODEL) if name]
