"""The tensors of one conversation: its tokens, and the model's caches of keys and values.

Each has a row for a token. The caches may lack the last few, which the model takes in at its next
call. So a token is among `tokens` as soon as it is drawn.
"""

import contextlib
import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelwire.api.link import Link
from kernelwire.dtypes import INT64, Array
from kernelwire.errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    Reason,
    Unavailable,
    show_name,
)
from kernelwire.process.retry_policy import timeout
from kernelwire.tracing.function import Recorded
from kernelwire.tracing.program import Program
from kernelwire.wire.functions import IDS, TOKENS

NO_IDS = np.empty(0, INT64)
UNDO_SECONDS = 2
# The mask of a whole prompt would take memory in proportion to the square of its length.
_PIECE_TOKENS = 256


class Transcript:
    def __init__(self, link: Link, model: Recorded) -> None:
        info = model.info
        tokens = [name for name in info.state if name.partition("/")[2] == TOKENS]
        if len(tokens) != 1 or [each.name for each in info.inputs] != [IDS]:
            raise InvalidArgument(
                f"model is {model!r}; it must be one that kw.from_transformers made"
            )
        self.link, self.model, self.tokens = link, model, tokens[0]
        self._device = "cpu"
        self._caches = [name for name in info.state if name != self.tokens]
        (size,) = info.inputs[0].shape
        self._context = size.max if size.HasField("max") else None

    def run(self, fn: Callable[..., Any], *tensors: Any) -> list[Array]:
        return self.link.call(Program.trace(fn, tensors)).run()

    def length(self) -> int:
        """It makes `tokens` if there is none. The caches then follow it to its device."""

        def steps(p: Program) -> Any:
            initial = p._one("put", {"value": NO_IDS}, device=self._device)
            return p._write("state", self.tokens, {"initial": initial}, 1).shape[0]

        return int(self.run(steps)[0])

    def move_to(self, device: str) -> None:
        """Only an empty conversation can."""
        wanted = device.strip().lower()
        length = self.length()
        found = self.link.describe(name=self.tokens)[0].device
        if found != wanted and length:
            raise InvalidArgument(
                f"the conversation is on {found}, so it can't go on on {show_name(device)}"
            )
        if found != wanted:
            held = {each.name for each in self.link.describe()}
            names = sorted(held.intersection(self.model.info.state))
            self.run(lambda p: [p._write("drop", name, {}, 0) for name in names])
        self._device = wanted
        self.length()

    def room(self, length: int, count: int, max_tokens: int | None) -> int | None:
        """How many tokens may follow `count` more ids. Refuses a call that wouldn't fit."""
        if not length + count:
            raise InvalidArgument("ids is empty, and so is the conversation; give at least one")
        if self._context is None:
            return max_tokens
        left = self._context - length - count
        if left < (1 if max_tokens is None else max_tokens):
            more = {None: ", and one to generate", 0: ""}.get(
                max_tokens, f", and max_tokens is {max_tokens}"
            )
            raise InvalidArgument(
                f"the conversation has {length} tokens, ids has {count}{more}; together they are "
                f"past the model's context of {self._context}"
            )
        return left if max_tokens is None else max_tokens

    def pieces(self, ids: Array, length: int) -> list[Array]:
        """What the model's next calls take. With no ids, it takes the last token in again."""
        if not ids.size:
            self._cut(self._caches, length - 1)
        return np.array_split(ids, max(-(-ids.size // _PIECE_TOKENS), 1))

    def take_in(self, piece: Array, end: int) -> Array:
        """The logits of the token that follows. `end` is the length afterwards."""
        try:
            return self.run(self.model, piece)[0]
        except FailedPrecondition as error:
            if error.reason is not Reason.REPLY_LOST:
                raise
        return self.take_in(self.pieces(NO_IDS, end)[0], end)

    def truncate(self, length: int, expected: int | None = None) -> None:
        """With `expected`, only if it has just that many: otherwise another call has written."""
        if length < (found := self.length()) and expected in (None, found):
            self._cut([self.tokens, *self._caches], length)

    def _cut(self, names: list[str], length: int) -> None:
        self.run(lambda p: [p.truncate(name, length) for name in names])


def may_have_run(error: BaseException) -> bool:
    """Whether the server may have committed what it never confirmed."""
    return not isinstance(error, Error) or isinstance(
        error, Unavailable | DeadlineExceeded | Cancelled
    )


def undo_after_failure(undo: Callable[[], object]) -> None:
    """The call's own time may be up, and the server away, so this has a short time of its own."""

    def briefly() -> None:
        with contextlib.suppress(Error), timeout(UNDO_SECONDS):
            undo()

    contextvars.Context().run(briefly)
