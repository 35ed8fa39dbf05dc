"""What a shard remembers of its cluster, in the file `shard.json` of its folder."""

import contextlib
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from kernelwire import files
from kernelwire.errors import DataLoss, FailedPrecondition
from kernelwire_ray.hashing import MOST_SHARDS

_FILE_NAME = "shard.json"
_FORMAT = 1


class Plan(NamedTuple):
    """Every shard has a copy, and the one with the highest epoch counts."""

    token: str
    epoch: int
    shards: int
    """How many there are to be. Sessions are hashed over these."""
    running: int
    """More than that, until a resize has emptied those that leave."""
    stage: Literal["creating", "sessions", "tables", "done"]
    """What a start or a resize has yet to finish."""
    replaced: Sequence[Sequence[int]] = ()
    """Each shard whose folder was given up, with the epoch of its new one."""

    def accepts(self, number: int, stored: "Plan | None") -> bool:
        """Whether a folder with that plan in it is this shard's."""
        if stored is None or stored.token != self.token:
            return False
        return all(stored.epoch >= epoch for shard, epoch in self.replaced if shard == number)


class Move(NamedTuple):
    session_id: str
    ticket: str
    """Tells one attempt from another."""


class State(NamedTuple):
    plan: Plan
    arriving: Move | None = None
    """This copy counts only once another shard has the same move as `left`."""
    left: Move | None = None


def folder_of(state_dir: str, cluster: str, number: int) -> Path:
    return Path(state_dir).expanduser() / cluster / f"shard-{number}"


def read(folder: Path) -> State | None:
    try:
        fields = json.loads((path := folder / _FILE_NAME).read_text())
        if fields["format"] > _FORMAT:
            raise FailedPrecondition(f"{path} has a newer format; use a newer Kernelwire")
        moves = (fields[each] and Move(*fields[each]) for each in ("arriving", "left"))
        return State(Plan(**fields["plan"]), *moves)
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError) as error:
        raise DataLoss(f"{path} is damaged ({error!r})") from None


def write(folder: Path, state: State) -> None:
    """It is on the disk when this returns."""
    with files.replacing(folder / _FILE_NAME) as partial:
        partial.write_text(
            json.dumps(state._asdict() | {"format": _FORMAT, "plan": state.plan._asdict()})
        )
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(folder: Path) -> None:
    """With this file gone first, a crash leaves nothing that looks like a damaged shard."""
    (folder / _FILE_NAME).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def plans_in(state_dir: str, cluster: str) -> dict[int, Plan]:
    """Of the shards whose folders this machine has. A damaged one's shard will say so itself."""
    plans = {}
    for number in range(MOST_SHARDS):
        with contextlib.suppress(DataLoss):
            if state := read(folder_of(state_dir, cluster, number)):
                plans[number] = state.plan
    return plans
