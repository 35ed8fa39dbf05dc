"""What a program does to its session, as the records that `native/state/` carries out.

Any size in them may be a `Size`.
"""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from kernelwire_server.compiler.graph import mark_of, models_in
from kernelwire_server.operators.plan import Planned, Slot
from kernelwire_server.operators.planned_state import Journal, PlannedState, PlannedVersion


class Write(NamedTuple):
    """A named tensor that the program creates, or whose rows it changes."""

    name: int
    """Its place among the call's names."""
    slot: int
    on_cpu: bool
    creates: bool
    result: int
    """If the program creates it, its place among the code's results."""
    provided: bool
    """The session provides its memory, grown to `new_bytes`, before the run."""
    new_bytes: int
    ranges: Sequence[tuple[int, int, int]]
    """As `PlannedVersion.writes`."""
    journals: Sequence[tuple[int, int, int, int, int]]
    """The three slots of each `Journal`, its length and its shift."""
    overwrites: bool
    cut: int | None
    only_cuts: bool
    """The run touches none of its rows, as in a truncation. So they may stay on the disk."""
    lasts: bool
    """No later step replaces or drops it."""
    length: int
    first_index: int
    skipped: int
    """The rows at the start of its memory that a ring has forgotten by the end."""
    max_rows: int | None
    keep_last: int | None
    model: str | None
    """None leaves it as it is."""
    table: str
    counted: int | None
    """The slot of `PlannedVersion.counted`."""
    label: str


class Effects(NamedTuple):
    reads: Sequence[tuple[int, int]] = ()
    """The place of each name whose memory the run needs, and its slot."""
    writes: Sequence[Write] = ()
    drops: Sequence[int] = ()


def effects_of(
    session: PlannedState, models: Mapping[str, str], used: Container[Slot], results: list[Planned]
) -> Effects:
    """`models` is the graph's `state`. The tensors that it creates are added to `results`."""
    places = {name: at for at, name in enumerate(session.held)}
    reads, writes = [], []
    for version in session.versions:
        view, place = version.view, places[version.name]
        slot, lasts = view.storage, session.current[version.name] is version
        changes_rows = bool(version.writes or version.journals)
        provided = version.prepared or changes_rows or version.restated or version.cut is not None
        if not version.created and (provided or slot in used):
            reads.append((place, slot.number))
        if not (provided or (version.created and lasts)):
            continue
        write = Write(
            name=place,
            slot=slot.number,
            on_cpu=slot.device is session.plan.cpu,
            creates=version.created,
            result=len(results),
            provided=provided,
            new_bytes=slot.nbytes,
            ranges=version.writes,
            journals=list(map(_numbered, version.journals)),
            overwrites=version.overwrites,
            cut=version.cut,
            only_cuts=not (version.created or changes_rows or slot in used),
            lasts=lasts,
            length=view.shape[0] if provided else 0,
            first_index=version.first_index,
            skipped=version.skipped,
            max_rows=version.max_rows,
            keep_last=version.keep_last,
            model=_mark(session, version, models),
            table=version.table,
            counted=version.counted.storage.number if version.counted else None,
            label=version.label,
        )
        writes.append(write)
        if version.created:
            results.append(view)
    drops = [places[name] for name, version in session.current.items() if version is None]
    return Effects(reads, writes, drops)


def _numbered(journal: Journal) -> tuple[int, int, int, int, int]:
    places, rows, filled, shift = journal
    return places.storage.number, rows.storage.number, filled.storage.number, places.shape[0], shift


def _mark(session: PlannedState, version: PlannedVersion, models: Mapping[str, str]) -> str | None:
    """A buffer stays that of each served name that has used it, whoever writes it next."""
    if (model := models.get(version.name)) is None:
        return None
    old = held.spec.model if (held := session.held[version.name]) else ""
    return old if old == model else mark_of([*models_in(old), *models_in(model)])
