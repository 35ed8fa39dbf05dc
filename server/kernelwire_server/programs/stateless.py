"""Runs a program that has no session."""

from collections.abc import Sequence

from kernelwire_server._native import Cancel
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.view import View
from kernelwire_server.operators.plan import Plan
from kernelwire_server.programs.executor import execute
from kernelwire_server.programs.lowering import Lowering
from kernelwire_server.programs.outputs import Destination, anywhere, for_caller
from kernelwire_server.programs.program import Operand, Program


def run_stateless(
    cpu: Cpu,
    program: Program,
    inputs: Sequence[Operand],
    cancel: Cancel,
    destination: Destination = anywhere,
) -> list[View]:
    plan = Plan(cpu)
    results = Lowering(plan).lower(program, inputs)
    return execute(plan, for_caller(plan, results, destination), cancel)
