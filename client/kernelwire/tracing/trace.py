"""A recorded program, ready to be sent."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from kernelwire import wire
from kernelwire.inputs.arguments import Elsewhere
from kernelwire.inputs.arrays import Input, as_array
from kernelwire.tracing.nesting import refilled
from kernelwire.tracing.profile import Profile
from kernelwire.v1 import program_pb2


class Resident(Protocol):
    name: str
    link: Any
    """The way to its session, which only the API follows."""


class Handle(Elsewhere):
    """A tensor that stays on the server."""

    _resident: Resident


@dataclass(eq=False)
class Definition:
    """A function as the server keeps it."""

    program: program_pb2.Program
    constants: Sequence[Input]
    digests: Sequence[bytes]
    sent_to: set[str] = field(default_factory=set)
    """The addresses that have had it. They may have lost it since."""

    def __post_init__(self) -> None:
        forms = [(c.array.dtype, c.array.shape, c.weak, c.counts_as) for c in self.constants]
        self.name = wire.function_name(self.program.SerializeToString(), forms, self.digests)


class Trace(NamedTuple):
    program: program_pb2.Program
    inputs: list[Input | str]
    """A str is a resident tensor's name."""
    residents: list[Resident]
    """Every resident tensor that the program reads."""
    writes: bool
    returned: Any
    functions: Sequence[Definition] = ()
    """Those that it needs, each after the ones that it runs."""
    function: str = ""
    """Set if the program is the last of `functions`, or stands for one that the server has."""
    state: Sequence[str] = ()
    """The session's tensors that hold the buffers of its models."""
    profile: Profile | None = None
    """If there is one, the call fills it."""
    rebound: Sequence[tuple[int, str]] = ()
    """The arguments that a function applies `+=` or its kin to, with the `+`."""
    arguments: Sequence[str] = ()
    """A template serves for any inputs. These are their names in errors."""
    encoded: bytes = b""
    """A template's program, as bytes."""

    def bound(self, values: Sequence[Any]) -> "Trace":
        """A template, with these inputs."""
        return self._replace(inputs=list(map(as_array, self.arguments, values)))

    def restructure(self, outputs: Iterable[Any]) -> Any:
        """The outputs, arranged as the traced function returned them."""
        returned = refilled(self.returned, iter(outputs))
        return (returned, self.profile) if self.profile else returned
