"""Finds the executable for a call, and compiles one if there is none."""

from kernelwire_server._native import Cancel
from kernelwire_server.compiler.assembly import Assembly
from kernelwire_server.compiler.cache import LIMIT_SHARE, Cache
from kernelwire_server.compiler.compilations import Compilations, Request
from kernelwire_server.compiler.dynamic_sizes import Pattern
from kernelwire_server.compiler.executable import Executable, size_in
from kernelwire_server.compiler.variants import Variants
from kernelwire_server.devices.catalog import Devices
from kernelwire_server.operators.planned_state import run_time_sizes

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
        self.requests_using = self._variants.requests_using
        self._compilations = Compilations(self._variants.find, _fits, self._build)

    def compile(self, request: Request, cancel: Cancel) -> Executable:
        """One whose guards hold for this request."""
        return self._compilations.executable_for(request, cancel)

    def _build(self, request: Request) -> Executable:
        graph, pattern = request.graph, self._variants.pattern(request)
        executable = self._assemble(request, pattern)
        if executable.is_stale:
            # It unpacked a weight that it had packed. Its lease now keeps that weight plain.
            executable = self._assemble(request, pattern)
        self.compilations += bool(graph.block.steps)  # A call that only frees has none.
        self._variants.add(request, pattern, executable)
        return executable

    def _assemble(self, request: Request, pattern: Pattern) -> Executable:
        assembly = Assembly(self.devices, request.graph, request.residents, _arguments(request))
        try:
            return assembly.compile(request.operands, pattern, request.call.keeps)
        finally:
            if assembly.has_unpacked:
                self._variants.drop_stale()


def _arguments(request: Request) -> list[int]:
    """The code's arguments, up to the values of its `size_inputs`."""
    tensors = request.residents.held.values() if request.residents else ()
    return [size for held in tensors for size in run_time_sizes(held)] + request.call.arguments


def _fits(request: Request, executable: Executable) -> bool:
    sizes = [size_in(request.operands[at]) for at in executable.size_inputs]
    return executable.code.job(_arguments(request) + sizes) is not None
