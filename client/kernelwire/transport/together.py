"""Makes calls on several servers at once."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from kernelwire.dtypes import Array
from kernelwire.errors import DeadlineExceeded, Error
from kernelwire.process import threads
from kernelwire.process.interrupts import current_interrupt
from kernelwire.transport.call import Call

Outcome: TypeAlias = list[Array] | Error


def run_together(calls: Sequence[Call]) -> list[Outcome]:
    """They have one deadline. Only the calls that aren't direct take threads."""
    outcomes: list[Outcome | None] = [None] * len(calls)

    def advance(at: int, step: Callable[[], list[Array] | None]) -> None:
        try:
            outcomes[at] = step()
        except Error as error:
            calls[at].abandon()
            outcomes[at] = error

    try:
        sockets = [] if current_interrupt.get() else [call.begin() for call in calls]
        for at, socket in enumerate(sockets if all(sockets) else ()):
            assert socket
            advance(at, functools.partial(calls[at].end, socket.receive_soon))
        if rest := [at for at, outcome in enumerate(outcomes) if outcome is None]:
            works = [functools.partial(advance, at, calls[at].finish) for at in rest]
            _wait_for(works, calls[0].policy.backstop())
    except BaseException as error:
        for call in calls:
            call.abandon()
        if not isinstance(error, DeadlineExceeded):
            raise
        return [error if outcome is None else outcome for outcome in outcomes]
    return [outcome for outcome in outcomes if outcome is not None]


@threads.shielded
def _wait_for(works: Sequence[Callable[[], object]], deadline: float | None) -> None:
    threads.bounded(functools.partial(threads.together, works), deadline)
