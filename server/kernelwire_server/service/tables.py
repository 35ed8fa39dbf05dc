"""Finds, declares and drops tables. Their rows change by the steps in `operators/tables/`."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernelwire.dtypes import UINT8
from kernelwire.errors import InvalidArgument, Reason, ResourceExhausted, show_bytes, show_name
from kernelwire.v1.tensor_pb2 import TensorInfo
from kernelwire_server._native import ENTRY_BYTES, Cancel
from kernelwire_server.compiler.graph import Block, Step, built_graph
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.limits import Limits, check_name
from kernelwire_server.operators.registry import OPERATORS
from kernelwire_server.operators.tables.definition import (
    HEAD,
    INDEX,
    KEYED,
    PRIORITIES,
    QUEUE,
    RING,
    SUMS,
    Definition,
    Layout,
    member_names,
    missing_table,
)
from kernelwire_server.service.service import Service, call_of
from kernelwire_server.sessions.registry import SessionKey
from kernelwire_server.sessions.session import LiveSession

# Of a full keyed table's index, and of the last one, which is there while that is made.
_INDEX_BYTES_PER_ROW = 32


class Found(NamedTuple):
    definition: Definition
    layouts: dict[str, Layout]
    length: int


class NamedTable:
    """A name in a session, which may have a table."""

    def __init__(self, service: Service, key: SessionKey, name: str, cancel: Cancel) -> None:
        check_name("table", name)
        self._service, self._key, self._name, self._cancel = service, key, name, cancel

    def get(self) -> Found:
        if found := self.find():
            return found
        raise missing_table(self._key.id, self._name)

    def find(self, order: Sequence[str] = ()) -> Found | None:
        """One from before the server knew tables is migrated first, with its columns in `order`."""
        with self._service.sessions.using(self._key) as session:
            while head := self._member(session, HEAD):
                if not head.table:
                    if (old := self._old_definition(session, head, order)) is None:
                        break
                    self._run("table_migrate", old)
                elif found := self._read(session, head):
                    return found
            session.check_open()
        return None

    def declare(self, definition: Definition, layouts: Mapping[str, Layout]) -> None:
        """Unless there is one by now."""
        definition.check()
        _check_fits(definition, layouts, self._service.limits)
        self._run("table_create", definition, layouts=layouts)

    def set_capacity(self, capacity: int, forget_before: int) -> None:
        found = self.get()
        (definition := found.definition._replace(capacity=capacity)).check()
        _check_fits(definition, found.layouts, self._service.limits)
        self._run("table_set_capacity", definition, forget_before=max(forget_before, 0))

    def drop(self, request_id: str) -> None:
        self._run("table_drop", self.get().definition, request_id)

    def _member(self, session: LiveSession, member: str) -> TensorSpec | None:
        return tensor.spec if (tensor := session.state.find(f"{self._name}/{member}")) else None

    def _read(self, session: LiveSession, head: TensorSpec) -> Found | None:
        """None if it was dropped meanwhile."""
        definition = Definition.of_mark(head.table)
        assert definition, "a restore checks the marks"
        members = [self._member(session, each) for each in (definition.spine, *definition.columns)]
        specs = [spec for spec in members if spec and spec.table]
        if len(specs) < len(members) or self._member(session, HEAD) != head:
            return None
        layouts = (Layout(spec.shape[1:], spec.dtype) for spec in specs[1:])
        return Found(
            definition, dict(zip(definition.columns, layouts, strict=True)), specs[0].shape[0]
        )

    def _old_definition(
        self, session: LiveSession, head: TensorSpec, order: Sequence[str]
    ) -> Definition | None:
        """Such a table is plain rings, and a head whose shape is a checksum of their names."""
        spine = self._member(session, PRIORITIES)
        if not (spine and spine.keep_last and head.dtype == UINT8 and len(head.shape) == 2):
            return None
        alike = {
            column: (spec.first_index, spec.end) == (spine.first_index, spine.end)
            for spec in session.listing(after=f"{self._name}/")
            for table, _, column in [spec.name.rpartition("/")]
            if table == self._name and spec.keep_last == spine.keep_last and column[:1] != "."
        }
        # Other rings may lie under its name, and a column may have been written alone.
        for columns in order, [column for column, is_level in alike.items() if is_level], [*alike]:
            if columns and head.shape[1] == zlib.crc32("/".join(sorted(columns)).encode()):
                definition = Definition(RING, spine.keep_last, tuple(columns))
                definition.check()
                return definition
        raise InvalidArgument(
            "one of its columns was dropped or replaced alone; put that ring back, or drop the "
            f"tensors whose names start with {show_name(self._name + '/')}"
        )

    def _run(
        self, operator: str, definition: Definition, request_id: str = "", **options: Any
    ) -> None:
        step = Step(operator, {}, {"table": self._name, "definition": definition, **options})
        names, effect = member_names(self._name, definition.columns), OPERATORS[operator].effect
        graph = built_graph(self._key.owner, names, Block((), (step,), ()), effect, {})
        call = call_of(graph, (), self._cancel, True, request_id=request_id)
        call.fingerprint = zlib.crc32(self._name.encode())
        self._service.run(self._key, call)


def restoring(infos: Sequence[TensorInfo]) -> tuple[list[Step], list[str]]:
    """The steps that follow those for a restore's tensors, and the names that they need."""
    marks = {info.name: info.table for info in infos if info.table}
    steps, names = [], []
    for name, mark in marks.copy().items():
        table, slash, member = name.rpartition("/")
        if slash and member == HEAD and (definition := Definition.of_mark(mark)):
            for member in *definition.internals, *definition.columns:
                found = marks.pop(needed := f"{table}/{member}", None)
                if found != definition.mark_of(member) and (found or member not in (SUMS, INDEX)):
                    raise InvalidArgument(f"table {show_name(table)} lacks {show_name(needed)}")
            steps.append(Step("table_restore", {}, {"table": table}))
            names += member_names(table, definition.columns)
    for name in marks:
        raise InvalidArgument(f"{show_name(name)} belongs to a table that is not restored with it")
    return steps, names


def _check_fits(definition: Definition, layouts: Mapping[str, Layout], limits: Limits) -> None:
    """Once full, it must still have room for a new row. A pop also needs a copy, and a reply."""
    members = {**definition.internals, **layouts}
    needed, spare = ENTRY_BYTES * (len(members) + 1), 3 if definition.kind == QUEUE else 1
    for member, (row_shape, dtype) in members.items() if definition.capacity else ():
        row_bytes = (
            _INDEX_BYTES_PER_ROW if member == INDEX else math.prod(row_shape) * dtype.itemsize
        )
        rows = definition.capacity if definition.kind == KEYED else definition.keep_last(member)
        needed += 0 if member == HEAD else row_bytes * ((rows or 0) + spare)
    for flag, limit, reason in (
        ("--memory-limit", limits.memory_bytes, Reason.MEMORY_LIMIT),
        ("--owner-memory-limit", limits.owner_memory_bytes, Reason.OWNER_LIMIT),
    ):
        if 0 < limit < needed:
            raise ResourceExhausted(
                f"with a capacity of {definition.capacity} rows it needs {show_bytes(needed)}, "
                f"past the {flag} of {show_bytes(limit)}; lower the capacity, or raise that limit",
                reason,
            )
