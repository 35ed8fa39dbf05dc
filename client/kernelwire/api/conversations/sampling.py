"""One turn of `generate`: the model, and then a draw from its logits."""

import math
import numbers
import secrets
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from kernelwire.api.conversations.claim import Claim
from kernelwire.api.conversations.transcript import Transcript
from kernelwire.dtypes import FLOAT32, INT64, Array
from kernelwire.errors import InvalidArgument
from kernelwire.inputs.arguments import integer, integers
from kernelwire.tracing.function import function
from kernelwire.tracing.program import Program
from kernelwire.tracing.trace import Trace
from kernelwire.tracing.traced import Traced

CARRIED = 2
"""The inputs that change from turn to turn: `ids` and `length`."""
# `stop` is padded to a multiple of this, so that another number of them compiles nothing.
_STOP_TOKENS = 16


class Sampling(NamedTuple):
    stop: tuple[int, ...]
    temperature: float
    top_p: float
    seed: int
    """With a token's position added, that of its draw."""

    @classmethod
    def checked(
        cls, stop: int | Iterable[int] | None, temperature: float, top_p: float, seed: int | None
    ) -> "Sampling":
        if not (isinstance(temperature, numbers.Real) and 0 <= temperature < math.inf):
            raise InvalidArgument(f"temperature is {temperature!r}; it must be 0 or more")
        if not (isinstance(top_p, numbers.Real) and 0 <= top_p <= 1):
            raise InvalidArgument(f"top_p is {top_p!r}; it must be from 0 to 1")
        entropy = secrets.randbits(64) if seed is None else integer("seed", seed) % 2**64
        # Hashed, or the seeds 1 and 2 would give the same draws, one position apart.
        hashed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0]) >> 2
        return cls(integers("stop", () if stop is None else stop), temperature, top_p, hashed)

    def inputs(self, ids: Array, claim: Claim) -> list[Array]:
        """Of a loop's first turn."""
        stop = np.full((len(self.stop) // _STOP_TOKENS + 1) * _STOP_TOKENS, -1, INT64)
        stop[: len(self.stop)] = self.stop
        limits = np.finfo(FLOAT32)
        temperature = min(max(self.temperature, float(limits.tiny)), float(limits.max))
        length, seed = (np.array(each, INT64) for each in (claim.length, self.seed))
        return [ids, length, claim.key, stop, seed, np.array([temperature, self.top_p], FLOAT32)]

    def turn(self, transcript: Transcript) -> Trace:
        """For `Sessions.Iterate`. It sends the token."""

        def steps(
            p: Program,
            ids: Traced,
            length: Traced,
            key: Traced,
            stop: Traced,
            seed: Traced,
            settings: Traced,
        ) -> Any:
            logits, position = transcript.advance(p, ids, length, key), length + ids.shape[0]
            token = self._draw(p, logits, settings[0], settings[1], seed + position)
            p.copy_index(transcript.tokens, token)
            return (stop != token).all(), ids[:0], position + 1, token

        return (turn := function(steps))._recorded(len(turn.inputs))

    def _draw(
        self, p: Program, logits: Traced, temperature: Traced, top_p: Traced, seed: Traced
    ) -> Traced:
        if not (self.temperature and self.top_p):
            return logits.argmax()
        shares = ((logits - logits.amax()) / temperature).softmax(0)
        if self.top_p == 1:
            return p.multinomial(shares, 1, seed=seed)[0]
        shares, tokens = shares.sort(descending=True)
        likelier = shares.cumsum(0) - shares
        return tokens[p.multinomial(shares.masked_fill(likelier > top_p, 0), 1, seed=seed)][0]
