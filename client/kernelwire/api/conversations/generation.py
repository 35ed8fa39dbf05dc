"""One call of `generate`: the loop on the server, and what of it the caller has seen.

The loop runs ahead of the caller. If its stream breaks, the tokens that it has committed are read
from the conversation, and a new loop goes on from there. If the caller leaves, they are dropped.
"""

import collections
import contextlib
import functools
import threading

from kernelwire import wire
from kernelwire.api.conversations.sampling import CARRIED, Sampling
from kernelwire.api.conversations.transcript import (
    NO_IDS,
    UNDO_SECONDS,
    Transcript,
    may_have_run,
    undo_after_failure,
)
from kernelwire.dtypes import Array
from kernelwire.errors import Error, FailedPrecondition, Unavailable
from kernelwire.process import threads
from kernelwire.transport.loop_stream import LoopStream


class Generation:
    def __init__(
        self, transcript: Transcript, ids: Array, max_tokens: int | None, sampling: Sampling
    ) -> None:
        self._transcript, self._sampling, self._max_tokens = transcript, sampling, max_tokens
        self._endpoint = transcript.link.endpoint
        self._stream = LoopStream(transcript.link, sampling.turn(transcript), CARRIED)
        self._lock = threading.Lock()
        self._ids = ids
        """Those that the conversation has yet to take in."""
        self._unseen: collections.deque[int] = collections.deque()
        # Lengths of the conversation: as the caller knows it, as this does, and at most.
        self._seen = self._committed = self._limit = 0
        self._has_begun = self._has_loop = self._is_streaming = self._is_closed = False

    @threads.shielded
    def wait(self) -> bool:
        """Says whether there is a token to `take`. A wait that is abandoned thus loses none."""
        with self._lock:
            if self._is_closed:
                raise FailedPrecondition("another call on the conversation has ended this one")
            try:
                return self._wait()
            except BaseException as error:
                self._is_closed = True
                undo_after_failure(functools.partial(self._undo, may_have_run(error)))
                raise

    def take(self) -> int:
        token = self._unseen.popleft()
        self._seen = self._committed - len(self._unseen)
        return token

    def close(self) -> None:
        """The conversation then ends with the last token that was taken."""
        if threads.alone():
            threads.start(self._close, "close")
        elif not self._endpoint.inherited:
            self._close()

    @threads.shielded
    def _close(self) -> None:
        if not self._lock.acquire(timeout=UNDO_SECONDS):  # A wait that failed is still undoing.
            return
        try:
            was_closed, self._is_closed = self._is_closed, True
            if not was_closed:
                with contextlib.suppress(Error):
                    self._leave()
        finally:
            self._lock.release()

    def _wait(self) -> bool:
        if not self._has_begun:
            self._begin()
        while not self._unseen and (self._is_streaming or self._committed < self._limit):
            self._endpoint.retry(self._endpoint.retry_policy(), self._receive)
        return bool(self._unseen)

    def _begin(self) -> None:
        """Takes in the prompt, but for the piece that goes with the first turn."""
        transcript, length = self._transcript, self._transcript.length()
        count = transcript.room(length, self._ids.size, self._max_tokens)
        self._seen = self._committed = length
        self._has_begun = True
        self._limit = length + self._ids.size + (wire.LOOP_TURNS if count is None else count)
        pieces = transcript.pieces(self._ids, length)
        self._ids = NO_IDS if count == 0 else pieces.pop()
        for piece in pieces:
            transcript.take_in(piece, self._committed + piece.size)
            self._committed += piece.size
        if count == 0:
            self._seen = self._committed

    def _receive(self) -> None:
        if self._has_loop and not self._is_streaming:
            return self._recover()
        try:
            if self._is_streaming:
                outputs = self._stream.next_turn()
            else:
                self._has_loop = self._is_streaming = True
                turns = min(self._limit - self._committed - self._ids.size, wire.LOOP_TURNS)
                outputs = self._stream.start(
                    self._sampling.inputs(self._ids, self._committed), turns
                )
        except Unavailable:
            self._is_streaming = False
            if self._committed < self._limit:
                raise
            outputs = None
        if outputs is None:
            self._has_loop = self._is_streaming = False
        else:
            self._add([int(outputs[0])])

    def _recover(self) -> None:
        self._stream.stop()
        name, start = self._transcript.tokens, self._committed + self._ids.size
        (tokens,) = self._transcript.run(lambda p: p[name][start:])
        self._add(tokens.tolist())
        self._has_loop = False

    def _add(self, tokens: list[int]) -> None:
        if tokens:
            self._committed += self._ids.size + len(tokens)
            self._ids = NO_IDS
            self._unseen += tokens
            if tokens[-1] in self._sampling.stop:
                self._limit = self._committed

    def _leave(self) -> None:
        """The stream is read to its end, so as to drop no token but its own."""
        if self._is_streaming and self._committed < self._limit:
            self._stop()
        with contextlib.suppress(Error):
            while self._is_streaming:
                self._endpoint.retry(self._endpoint.retry_policy(retries=False), self._receive)
        if self._seen < self._committed:
            self._transcript.truncate(self._seen, self._committed)

    def _undo(self, is_in_doubt: bool) -> None:
        self._stream.cancel()
        if is_in_doubt and self._has_loop:
            self._stop()
        if self._has_begun:
            self._transcript.truncate(self._seen, None if is_in_doubt else self._committed)

    def _stop(self) -> None:
        self._endpoint.retry(self._endpoint.retry_policy(), self._stream.stop)
