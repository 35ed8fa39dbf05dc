"""Charges a compilation's own objects to the memory limit, as they grow."""

from kernelwire.errors import ResourceExhausted
from kernelwire_server._native import Reservation
from kernelwire_server.devices.device import labelled
from kernelwire_server.operators.plan import Plan

# At their peak, which is during fusion: measured, and rounded up.
_SLOT_BYTES, _INSTRUCTION_BYTES, _SIZE_BYTES = 768, 1536, 512
# The first of these is free, so that a full server still compiles short programs.
_GRANULE_BYTES = 1 << 20


class WorkingMemory:
    """The charge lasts as long as this object."""

    def __init__(self, plan: Plan) -> None:
        self.is_optional = False
        """It is charged only if there is room, as for a program that frees memory."""
        self._plan = plan
        self._covered = _GRANULE_BYTES
        self._charges: list[Reservation | None] = []

    def cover(self) -> None:
        """Charge for the plan so far, or refuse it."""
        plan = self._plan
        nbytes = len(plan.slots) * _SLOT_BYTES + len(plan.tape.seen) * _SIZE_BYTES
        nbytes += sum(map(len, plan.scopes)) * _INSTRUCTION_BYTES
        if nbytes <= self._covered:
            return
        more = nbytes - self._covered + _GRANULE_BYTES
        reserve = plan.cpu.reserve_if_free if self.is_optional else plan.cpu.reserve
        try:
            self._charges.append(reserve(more))
        except ResourceExhausted:
            raise labelled("compiling the program", plan.cpu.over_budget(nbytes)) from None
        self._covered += more
