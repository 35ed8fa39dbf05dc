"""Takes the shards from wherever they stand to the plan. Any step may be repeated."""

import contextlib
import secrets

from kernelwire.errors import Error, ResourceExhausted, Unavailable
from kernelwire_ray.actors import names
from kernelwire_ray.actors.shards import Shards
from kernelwire_ray.actors.state import Move
from kernelwire_ray.hashing import home_of
from kernelwire_ray.tables.catalog import Catalog

_MOST_INTERRUPTIONS = 100


def resize(shards: Shards, tables: Catalog, count: int) -> None:
    """If the data doesn't fit, it goes back to the shards that are running, and raises."""
    try:
        _converge(shards, tables, count)
    except ResourceExhausted:
        if shards.plan.shards < shards.plan.running:
            _converge(shards, tables, shards.plan.running)
        raise


def _converge(shards: Shards, tables: Catalog, count: int) -> None:
    """If a shard is killed on the way, this waits for it and goes on."""
    for interruptions in range(_MOST_INTERRUPTIONS + 1):
        shards.wait_for_all()
        try:
            return _attempt(shards, tables, count)
        except Unavailable:
            if interruptions == _MOST_INTERRUPTIONS:
                raise


def _attempt(shards: Shards, tables: Catalog, count: int) -> None:
    _settle_moves(shards)
    if count != shards.plan.shards or shards.plan.stage == "sessions":
        shards.retire_the_rest()  # One that was left half retired can't be added again.
        shards.add(range(shards.plan.running, count))
        shards.publish(shards=count, running=max(count, shards.plan.running), stage="sessions")
        try:
            _move_sessions(shards)
        except BaseException:
            with contextlib.suppress(Error):  # Or a session's writers would wait until next time.
                _settle_moves(shards)
            raise
        shards.publish(stage="tables")
    if shards.plan.stage == "tables":
        tables.spread(count)
        shards.publish(running=count, stage="done")
    shards.retire_the_rest()


def _move_sessions(shards: Shards) -> None:
    """No shard makes a session until it has been told which ones are still to come."""
    count, numbers = shards.plan.shards, range(shards.plan.running)
    held = [(id, number) for number in numbers for id in shards.ask(number, "session_ids")]
    strays = [(id, source, home) for id, source in held if (home := home_of(id, count)) != source]
    for number in numbers:
        shards.ask(number, "expect", [id for id, _, home in strays if home == number])
    for id, source, home in strays:
        move = Move(id, secrets.token_hex(8))
        if not shards.ask(source, "begin_departure", move):
            shards.ask(home, "await_no_more", id)
            continue
        shards.ask(home, "receive", move, shards.actor(source))
        shards.ask(source, "complete_departure", move)
        shards.ask(home, "settle", [move])


def _settle_moves(shards: Shards) -> None:
    """One that was interrupted either counts, or never happened."""
    numbers = range(shards.plan.running)
    cancelling = [shards.actor(number).cancel_departure.remote() for number in numbers]
    completed = list(map(names.result, cancelling))
    for number in numbers:
        shards.ask(number, "settle", completed)
