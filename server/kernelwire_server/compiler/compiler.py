"""Finds the executable for a call, and compiles one if there is none."""

from collections.abc import Hashable, Sequence

from kernelwire_server._native import Cancel
from kernelwire_server.compiler.assembly import Assembly, Residents
from kernelwire_server.compiler.cache import LIMIT_SHARE, Cache
from kernelwire_server.compiler.compilations import Compilations, Request
from kernelwire_server.compiler.executable import Executable, size_in
from kernelwire_server.compiler.graph import Input
from kernelwire_server.compiler.prepared_call import PreparedCall
from kernelwire_server.compiler.variants import Variants
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.operators.drafts import run_time_sizes

_MOST_PROGRAM_BYTES = 64 << 20


class Compiler:
    def __init__(self, devices: Devices) -> None:
        cpu = devices.cpu
        self.programs = Cache(cpu, min(cpu.memory_limit // LIMIT_SHARE, _MOST_PROGRAM_BYTES))
        """Graphs and executables, which the server can make again."""
        self.compilations = 0
        self.devices = devices
        self._variants = Variants(self.programs)
        self.executables = self._variants.find
        """Those to try for a prepared call, given the layouts of the session's tensors."""
        self._compilations = Compilations(self._variants.find, _fits, self._build)

    def compile(
        self,
        call: PreparedCall,
        layouts: Hashable,
        residents: Residents | None,
        operands: Sequence[Input],
        cancel: Cancel,
    ) -> Executable:
        """One whose guards hold for these. `operands` are the inputs, and then the literals."""
        request = Request(call, layouts, residents, operands)
        return self._compilations.executable_for(request, cancel)

    def _build(self, request: Request) -> Executable:
        call, layouts, residents, operands = request
        pattern = self._variants.pattern(call, layouts, operands)
        assembly = Assembly(self.devices, call.graph, residents, _arguments(call, residents))
        executable = assembly.compile(operands, pattern, call.keeps)
        self.compilations += bool(call.graph.block.steps)  # A call that only frees has none.
        self._variants.add(call, layouts, pattern, executable)
        return executable


def _arguments(call: PreparedCall, residents: Residents | None) -> list[int]:
    """The code's arguments, up to the values of its `size_inputs`."""
    tensors = residents.held.values() if residents else ()
    return [size for held in tensors for size in run_time_sizes(held)] + call.arguments


def _fits(request: Request, executable: Executable) -> bool:
    sizes = [size_in(request.operands[at]) for at in executable.size_inputs]
    return executable.code.job(_arguments(request.call, request.residents) + sizes) is not None
