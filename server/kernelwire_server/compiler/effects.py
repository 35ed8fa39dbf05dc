"""What a program does to its session, as the records that `native/state/` carries out.

Any size in them may be a `Size`.
"""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from kernelwire_server.compiler.graph import mark_of, models_in
from kernelwire_server.operators.drafts import Draft, Drafts, Journal
from kernelwire_server.operators.plan import Planned, Slot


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
    """As `Draft.writes`."""
    journals: Sequence[tuple[int, int, int, int, int]]
    """The three slots of each `Journal`, its length and its shift."""
    overwrites: bool
    cut: int | None
    only_cuts: bool
    """It is truncated, and the run touches none of its rows. So they may stay on the disk."""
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
    label: str


class Effects(NamedTuple):
    reads: Sequence[tuple[int, int]] = ()
    """The place of each name whose memory the run needs, and its slot."""
    writes: Sequence[Write] = ()
    drops: Sequence[int] = ()


def effects_of(
    drafts: Drafts, models: Mapping[str, str], used: Container[Slot], results: list[Planned]
) -> Effects:
    """`models` is the graph's `state`. The tensors that it creates are added to `results`."""
    places = {name: at for at, name in enumerate(drafts.held)}
    reads, writes = [], []
    for draft in drafts.versions:
        view, place = draft.view, places[draft.name]
        slot, lasts = view.storage, drafts.current[draft.name] is draft
        changes_rows = bool(draft.writes or draft.journals)
        provided = draft.prepared or changes_rows or draft.cut is not None
        if not draft.created and (provided or slot in used):
            reads.append((place, slot.number))
        if not (provided or (draft.created and lasts)):
            continue
        write = Write(
            name=place,
            slot=slot.number,
            on_cpu=slot.device is drafts.plan.cpu,
            creates=draft.created,
            result=len(results),
            provided=provided,
            new_bytes=slot.nbytes,
            ranges=draft.writes,
            journals=list(map(_numbered, draft.journals)),
            overwrites=draft.overwrites,
            cut=draft.cut,
            only_cuts=not (draft.created or changes_rows or slot in used),
            lasts=lasts,
            length=view.shape[0] if provided else 0,
            first_index=draft.first_index,
            skipped=draft.skipped,
            max_rows=draft.max_rows,
            keep_last=draft.keep_last,
            model=_mark(drafts, draft, models),
            label=draft.label,
        )
        writes.append(write)
        if draft.created:
            results.append(view)
    drops = [places[name] for name, draft in drafts.current.items() if draft is None]
    return Effects(reads, writes, drops)


def _numbered(journal: Journal) -> tuple[int, int, int, int, int]:
    places, rows, filled, shift = journal
    return places.storage.number, rows.storage.number, filled.storage.number, places.shape[0], shift


def _mark(drafts: Drafts, draft: Draft, models: Mapping[str, str]) -> str | None:
    """A buffer stays that of each served name that has used it, whoever writes it next."""
    if (model := models.get(draft.name)) is None:
        return None
    old = held.spec.model if (held := drafts.held[draft.name]) else ""
    return old if old == model else mark_of([*models_in(old), *models_in(model)])
