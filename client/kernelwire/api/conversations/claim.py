"""One call's right to change a conversation.

The tensor `writer` holds the key of the call that began last, and each change requires its own key
there. So a loop that has been left or replaced can commit nothing more, wherever it still runs, and
no call drops what a later one has added.
"""

import contextlib
import contextvars
import secrets
from typing import Any

import numpy as np

from kernelwire.api.conversations.transcript import NO_IDS, Transcript
from kernelwire.dtypes import INT64, Array
from kernelwire.errors import Error, FailedPrecondition, Reason
from kernelwire.process.retry_policy import timeout
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced

GIVE_UP_SECONDS = 2
# The mask of a whole prompt would take memory in proportion to the square of its length.
_PIECE_TOKENS = 256


class Claim:
    def __init__(self, transcript: Transcript) -> None:
        def steps(p: Program, key: Traced) -> Any:
            previous = p._write("state", transcript.writer, {"initial": np.zeros(1, INT64)}, 1)[0]
            p.copy_index(transcript.writer, key, 0)
            return previous, p[transcript.tokens].shape[0]

        transcript.open()
        self._transcript, self.key = transcript, _new_key()
        self._previous, length = transcript.run(steps, self.key)
        self.start = self.length = int(length)
        """Of the conversation: at first, and as far as this call knows."""

    def take_in_all_but_last_piece(self, ids: Array) -> Array:
        """Gives that piece. With no ids, the model is to take the last token in again."""
        if not ids.size:
            self._cut(self._transcript.caches, self.length - 1)
        *pieces, last = np.array_split(ids, max(-(-ids.size // _PIECE_TOKENS), 1))
        for piece in pieces:
            self.take_in(piece)
        return last

    def take_in(self, piece: Array) -> Array:
        """Gives the next token's logits."""
        transcript, length = self._transcript, np.array(self.length, INT64)
        self.length += piece.size
        try:
            return transcript.run(transcript.take_in, piece, length, self.key)[0]
        except FailedPrecondition as error:
            if error.reason is not Reason.REPLY_LOST:
                raise
        return self.take_in(self.take_in_all_but_last_piece(NO_IDS))

    def truncate(self, length: int) -> None:
        if length < self.length:
            self._cut([self._transcript.tokens, *self._transcript.caches], length)
            self.length = length

    def renew(self, key: Array | None = None) -> int:
        """Take a new key. Gives the length that the calls with the old one have left."""
        transcript, key = self._transcript, _new_key() if key is None else key

        def steps(p: Program, old: Traced, new: Traced) -> Any:
            transcript.require_writer(p, old)
            p.copy_index(transcript.writer, new, 0)
            return p[transcript.tokens].shape[0]

        length, self.key = int(transcript.run(steps, self.key, key)[0]), key
        return length

    def give_up(self, length: int) -> None:
        """Leave so many tokens, unless another call has begun or the server is away.

        The caller's own time may be up, or its call interrupted, so this has a time of its own.
        """

        def briefly() -> None:
            with contextlib.suppress(Error), timeout(GIVE_UP_SECONDS):
                self.length = self.renew()
                self.truncate(length)
                if length == self.start:  # So that a refused call changes nothing at all.
                    self.renew(self._previous)

        contextvars.Context().run(briefly)

    def _cut(self, names: list[str], length: int) -> None:
        def steps(p: Program, key: Traced) -> None:
            self._transcript.require_writer(p, key)
            for name in names:
                p.truncate(name, length)

        self._transcript.run(steps, self.key)


def _new_key() -> Array:
    return np.array(secrets.randbits(62), INT64)
