"""The variables of one program or function, while it is lowered."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from kernelwire.errors import show_name
from kernelwire_server.compiler.graph import Block, Malformed, Variable, variables_read
from kernelwire_server.operators.plan import Origin, Plan, Planned, Slot
from kernelwire_server.operators.sizes import current, larger


class _Windows(NamedTuple):
    """A balanced tree of variables on one tensor. One test clears all that a write misses."""

    last: int
    """The last element that any of them reaches."""
    name: str = ""
    view: Planned | None = None
    """Only a leaf has one."""
    halves: tuple["_Windows", ...] = ()
    height: int = 0


def _joined(a: _Windows, b: _Windows) -> _Windows:
    return _Windows(larger(a.last, b.last), halves=(a, b), height=max(a.height, b.height) + 1)


class Scope:
    def __init__(self, block: Block) -> None:
        self.variables: dict[Variable, Planned] = {}
        self.position = 0
        """Of the top-level step that is being lowered."""
        self._block = block
        self._names_on: dict[Slot, list[str]] = {}
        """The variables on each of the session's tensors, since the last write to it."""
        self._windows_on: dict[Slot, list[_Windows]] = {}
        """The earlier ones that no write has touched."""

    def get(self, name: Variable) -> Planned:
        try:
            return self.variables[name]
        except KeyError:
            raise Malformed(
                f"variable {show_name(str(name))} is neither a parameter nor the result of an "
                "earlier step"
            ) from None

    def define(self, names: Sequence[str], views: Sequence[Planned]) -> None:
        if len(names) != len(views):
            raise Malformed(f"results has {len(names)} names for {len(views)} tensors")
        for name, view in zip(names, views, strict=True):
            if name in self.variables:
                raise Malformed(f"variable {show_name(name)} is defined twice")
            self.variables[name] = view
            if view.storage.origin is Origin.RESIDENT:
                self._names_on.setdefault(view.storage, []).append(name)

    def protect(self, plan: Plan, rows: Planned) -> None:
        """Copy the windows that later steps read, if writing these rows could change them."""
        slot = rows.storage
        trees = self._windows_on.setdefault(slot, [])
        for name in self._names_on.pop(slot, ()):
            view = self.variables.get(name)
            if view and view.storage is slot and self._is_read_later(name):
                spans = ((n - 1) * step for n, step in zip(view.shape, view.strides, strict=True))
                tree = _Windows(sum((larger(span, 0) for span in spans), view.offset), name, view)
                while trees and trees[-1].height <= tree.height:
                    tree = _joined(trees.pop(), tree)
                trees.append(tree)
        trees[:] = filter(None, [self._untouched(plan, tree, rows.offset) for tree in trees])

    def _untouched(self, plan: Plan, tree: _Windows, first: int) -> _Windows | None:
        """The windows that end before that element. It copies the others, which needs no guard."""
        if current(tree.last) < current(first) and tree.last < first:
            return tree
        if tree.view is None:
            left, right = (self._untouched(plan, half, first) for half in tree.halves)
            return _joined(left, right) if left and right else left or right
        if self.variables.get(tree.name) is tree.view and self._is_read_later(tree.name):
            self.variables[tree.name] = plan.copy(tree.view)
        return None

    def _is_read_later(self, name: str) -> bool:
        return self._last_readers.get(name, -1) > self.position

    @functools.cached_property
    def _last_readers(self) -> dict[str, int]:
        steps = self._block.steps
        last = {name: at for at, step in enumerate(steps) for name in variables_read(step)}
        return last | dict.fromkeys(self._block.outputs or (), len(steps))
