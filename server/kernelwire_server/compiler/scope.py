"""The variables of one program or function, while it is lowered."""

import functools
from collections.abc import Sequence

from kernelwire.errors import InvalidArgument, show_name
from kernelwire_server.compiler.graph import Block, Variable, variables_read
from kernelwire_server.operators.plan import Origin, Plan, Planned, Slot
from kernelwire_server.operators.sizes import larger


class Scope:
    def __init__(self, block: Block) -> None:
        self.variables: dict[Variable, Planned] = {}
        self.position = 0
        """Of the top-level step that is being lowered."""
        self._block = block
        self._names_on: dict[Slot, list[str]] = {}

    def get(self, name: Variable) -> Planned:
        try:
            return self.variables[name]
        except KeyError:
            raise InvalidArgument(
                f"variable {show_name(str(name))} is neither a parameter nor the result of an "
                "earlier step"
            ) from None

    def define(self, names: Sequence[str], views: Sequence[Planned]) -> None:
        if len(names) != len(views):
            raise InvalidArgument(f"results has {len(names)} names for {len(views)} tensors")
        for name, view in zip(names, views, strict=True):
            if name in self.variables:
                raise InvalidArgument(f"variable {show_name(name)} is defined twice")
            self.variables[name] = view
            if view.storage.origin is Origin.RESIDENT:
                self._names_on.setdefault(view.storage, []).append(name)

    def protect(self, plan: Plan, rows: Planned) -> None:
        """Copy the windows that later steps read, if writing these rows could change them."""
        slot, untouched = rows.storage, []
        for name in self._names_on.pop(slot, ()):
            view = self.variables.get(name)
            if view and view.storage is slot and self._last_readers.get(name, -1) > self.position:
                spans = ((n - 1) * step for n, step in zip(view.shape, view.strides, strict=True))
                if sum((larger(span, 0) for span in spans), view.offset) < rows.offset:
                    untouched.append(name)
                else:
                    self.variables[name] = plan.copy(view)
        self._names_on[slot] = untouched

    @functools.cached_property
    def _last_readers(self) -> dict[str, int]:
        steps = self._block.steps
        last = {name: at for at, step in enumerate(steps) for name in variables_read(step)}
        return last | dict.fromkeys(self._block.outputs or (), len(steps))
