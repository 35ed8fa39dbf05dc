"""Finds the executable for a call, and compiles one if there is none."""

from collections.abc import Sequence
from typing import Any

from kernelwire_server.compiler.assembly import Assembly, Residents, size_in
from kernelwire_server.compiler.cache import LIMIT_SHARE, STEP_BYTES, Cache
from kernelwire_server.compiler.executable import Executable, Launch, Sized
from kernelwire_server.compiler.graph import Graph, Inline, Input
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.operators.drafts import run_time_sizes

# For one program and layout, with different guards: an accumulator that is empty, say.
_VARIANTS = 8
_MOST_PROGRAM_BYTES = 64 << 20


class Compiler:
    def __init__(self, devices: Devices) -> None:
        cpu = devices.cpu
        self.programs = Cache(cpu, min(cpu.memory_limit // LIMIT_SHARE, _MOST_PROGRAM_BYTES))
        """Graphs and executables, which the server can make again."""
        self.compilations = 0
        self.devices = devices

    def launch(
        self,
        graph: Graph,
        inputs: Sequence[Input],
        residents: Residents | None = None,
        keeps: bool = False,
    ) -> Launch:
        """Check a call, all but its values. With `keeps`, its outputs stay in the session."""
        operands = [*inputs, *graph.literals]
        key, arguments = _key(graph, operands, residents, keeps)
        known: tuple[Executable, ...] = self.programs.get(key) or ()
        for executable in known:
            if launch := self._try(executable, operands, arguments):
                return launch

        executable = Assembly(self.devices, graph, residents, arguments).compile(operands, keeps)
        self.compilations += bool(graph.block.steps)  # A call that only frees results has none.
        known = (executable, *known[: _VARIANTS - 1])
        key_bytes = len(graph.key[1]) + len(key) * STEP_BYTES // 4
        self.programs.put(key, known, key_bytes + sum(each.nbytes for each in known), graph.owner)
        launch = self._try(executable, operands, arguments)
        assert launch, "an executable's guards hold for the call that it was compiled for"
        return launch

    def _try(
        self, executable: Executable, operands: Sequence[Input], arguments: list[int]
    ) -> Launch | None:
        if executable.size_inputs:
            arguments = arguments + [size_in(operands[at]) for at in executable.size_inputs]
        sized = executable.fixed or Sized.of(executable.code, arguments)
        return Launch(self.devices.cpu, executable, sized, operands) if sized else None


def _key(
    graph: Graph, operands: Sequence[Input], residents: Residents | None, keeps: bool
) -> tuple[tuple[Any, ...], list[int]]:
    """All that an executable is compiled for, and the sizes that it takes at run time."""
    key: list[Any] = [graph.key, keeps, residents is None]
    names = residents.held if residents else {}
    places: dict[str, int] = {}
    for operand in operands:
        if isinstance(operand, Inline):
            key.append((operand.view[1:], operand[1:]))
        else:
            places = places or {name: at for at, name in enumerate(names)}
            key.append(places.get(operand.name))
    arguments: list[int] = []
    for held in names.values():
        if held is None:
            key.append(None)
        elif sizes := run_time_sizes(held):
            _, dtype, shape, device, _, max_rows, keep_last, _, _ = held.spec
            key.append((dtype, shape[1:], device, max_rows, keep_last))
            arguments += sizes
        else:
            key.append((held.spec[1:], held.strides))
    return tuple(key), arguments + graph.positions
