"""The blocking driver for the commonest call: a small one on arrays, with nothing else to do.

It makes a `Call` only if the reply isn't the one expected. When busy clients share the cores, each
wakes to cold caches, and a `Call` takes longer than all the rest of such a call.
"""

import functools
from collections.abc import Sequence
from typing import Any

from kernelwire.dtypes import Array
from kernelwire.process import finalizers, threads
from kernelwire.process.interrupts import current_interrupt
from kernelwire.process.retry_policy import block_timeout
from kernelwire.tracing.trace import Trace
from kernelwire.transport import prepared, request_ids
from kernelwire.transport.call import Call
from kernelwire.transport.target import Target
from kernelwire.wire.local_socket import SocketClosed

_pieces_for = functools.lru_cache(256)(prepared.pieces_for)


def run(target: Target, template: Trace, arrays: Sequence[Array]) -> list[Array]:
    """As `Call.run`. It too takes no lock, so a Ctrl-C may land anywhere."""
    endpoint, settled, writes = target.endpoint, target.settled, template.writes
    layouts: list[Any] = []
    for array in arrays:
        layouts += array.dtype, array.shape
    known = _pieces_for(target.session, template.encoded, writes, *layouts)
    if (
        not (known and known[0].fits)
        or (writes and len(settled) != 1)
        or endpoint.timeout
        or endpoint.closed
        or target.released
        or block_timeout.get()
        or current_interrupt.get()
        or finalizers.due()
        or threads.alone()
        or not (socket := (sockets := target.sockets).take())
    ):
        return Call(target, template, arrays).run()

    form, pieces, place = known[0], known[1].copy(), 1
    for array in arrays:
        pieces[place] = array.tobytes()
        place += 2
    ids, reply, sent = [], None, False
    try:
        if writes:
            pieces[place::2] = ids = [request_ids.new(), settled.popleft()]
        socket.deadline = None
        socket.write(b"".join(pieces))
        sent = True
        reply = socket.receive_soon()
        if (outputs := form.outputs_at_hand(reply)) is not None:
            sockets.idle.append(socket)
            if writes:
                settled.append(ids[0])
            return outputs
    except (SocketClosed, IndexError):  # The second, if another thread took the settled id.
        pass
    except BaseException:
        socket.cancel()
        settled.extend(ids[1:])
        raise
    return Call(target, template, arrays, ids=ids).run((socket, form) if sent else None, reply)
