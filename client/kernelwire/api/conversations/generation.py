"""One call of `generate`: the loop on the server, and what of it the caller has seen.

The loop runs ahead of the caller. If its stream breaks, the tokens that it has committed are read
from the conversation, and a new loop goes on from there. If the caller leaves, they are dropped.
"""

import collections
import threading

from kernelwire import wire
from kernelwire.api.conversations.claim import GIVE_UP_SECONDS, Claim
from kernelwire.api.conversations.sampling import CARRIED, Sampling
from kernelwire.api.conversations.transcript import NO_IDS, Transcript
from kernelwire.dtypes import Array
from kernelwire.errors import FailedPrecondition, Unavailable
from kernelwire.process import forking, threads
from kernelwire.transport.loop_stream import LoopStream


class Generation:
    def __init__(
        self, transcript: Transcript, ids: Array, max_tokens: int | None, sampling: Sampling
    ) -> None:
        self._transcript, self._sampling, self._max_tokens = transcript, sampling, max_tokens
        self._origin = forking.Origin()
        self._ids = ids
        """What the conversation has yet to take in of the prompt."""
        self._unseen: collections.deque[int] = collections.deque()
        # Lengths of the conversation: up to the last token that was taken, and when it is done.
        self._seen = self._end = 0
        self._claim: Claim | None = None
        self._stream: LoopStream | None = None
        self._is_broken = self._is_closed = False
        self._lock = threading.Lock()

    @threads.shielded
    def wait(self) -> bool:
        """Says whether there is a token to `take`. A wait that is abandoned thus loses none."""
        self._origin.check("generation")
        link = self._transcript.link
        with self._lock:
            if self._is_closed:
                raise FailedPrecondition("another call on the conversation has ended this one")
            try:
                claim = self._claim or self._begin()
                while not self._unseen and (self._stream or claim.length < self._end):
                    policy = link.endpoint.retry_policy()
                    link.endpoint.retry(policy, link.session_id, lambda _: self._receive(claim))
            except BaseException:
                self._leave()
                raise
            self._is_closed = not self._unseen
            return not self._is_closed

    def take(self) -> int:
        assert self._claim
        token = self._unseen.popleft()
        self._seen = self._claim.length - len(self._unseen)
        return token

    def close(self) -> None:
        """The conversation then ends with the last token that was taken."""
        if not self._origin.is_here:
            return
        if threads.alone():
            threads.start(self._close, "close")
        else:
            self._close()

    @threads.shielded
    def _close(self) -> None:
        if self._lock.acquire(timeout=GIVE_UP_SECONDS):  # A wait that failed may be leaving.
            try:
                if not self._is_closed:
                    self._leave()
            finally:
                self._lock.release()

    def _leave(self) -> None:
        self._is_closed = True
        if self._stream:
            self._stream.cancel()
        if self._claim and not self._claim.start < self._seen == self._end:
            self._claim.give_up(self._seen)

    def _begin(self) -> Claim:
        self._claim = claim = Claim(self._transcript)
        self._seen = claim.start
        count = self._transcript.room(claim.start, self._ids.size, self._max_tokens)
        self._end = claim.start + self._ids.size + (wire.LOOP_TURNS if count is None else count)
        self._ids = claim.take_in_all_but_last_piece(self._ids)
        if count == 0:
            claim.take_in(self._ids)
        return claim

    def _receive(self, claim: Claim) -> None:
        """One attempt at more tokens."""
        if self._is_broken:
            return self._recover(claim)
        try:
            if self._stream:
                outputs = self._stream.next_turn()
            else:
                turn = self._sampling.turn(self._transcript)
                self._stream = LoopStream(self._transcript.link, turn, CARRIED)
                turns = min(self._end - claim.length - self._ids.size, wire.LOOP_TURNS)
                outputs = self._stream.start(self._sampling.inputs(self._ids, claim), turns)
        except Unavailable:
            self._stream, self._is_broken = None, True
            if claim.length < self._end:
                raise
            outputs = None
        if outputs is None:
            self._stream = None
        else:
            claim.length += self._ids.size + 1
            self._add([int(outputs[0])], claim)

    def _recover(self, claim: Claim) -> None:
        name, first, end = self._transcript.tokens, claim.length + self._ids.size, claim.renew()
        (tokens,) = self._transcript.run(lambda p: p[name][first:end])
        claim.length, self._is_broken = end, False
        if tokens.size:
            self._add(tokens.tolist(), claim)

    def _add(self, tokens: list[int], claim: Claim) -> None:
        self._ids = NO_IDS
        self._unseen += tokens
        if tokens[-1] in self._sampling.stop:
            self._end = claim.length
