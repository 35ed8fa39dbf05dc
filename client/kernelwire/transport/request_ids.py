"""The ids by which a server knows a repeated write."""

import itertools
import os
import secrets
from collections.abc import Callable

from kernelwire.transport.prepared import REQUEST_ID_BYTES

new: Callable[[], bytes]


def _start() -> None:
    """Each process counts up from a random number of its own."""
    global new
    numbers = itertools.count(secrets.randbits(4 * REQUEST_ID_BYTES - 1))
    new = map((b"%%0%dx" % REQUEST_ID_BYTES).__mod__, numbers).__next__


_start()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start)
