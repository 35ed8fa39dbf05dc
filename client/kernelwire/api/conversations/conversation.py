"""`s.conversation`."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from kernelwire.api.conversations.claim import Claim
from kernelwire.api.conversations.generation import Generation
from kernelwire.api.conversations.sampling import Sampling
from kernelwire.api.conversations.transcript import Transcript
from kernelwire.dtypes import INT64, Array
from kernelwire.errors import InvalidArgument, show_shape
from kernelwire.inputs.arguments import integer, optional_integer, text
from kernelwire.inputs.arrays import as_array
from kernelwire.tracing.operators import TensorLike
from kernelwire.tracing.trace import Handle

if TYPE_CHECKING:
    from kernelwire.api.session import RemoteTensor, Session


class Conversation:
    """A session's conversation with a language model. It takes one call at a time.

    A call that is refused or fails takes in none of its ids.
    """

    def __init__(
        self, session: "Session", model: Callable[..., Any] | str, device: str | None
    ) -> None:
        self._session = session
        self._transcript = Transcript(session._link, model)
        self._generation: Generation | None = None
        if device is None:
            self._transcript.open()
        else:
            self._transcript.move_to(text("device", device))

    def __repr__(self) -> str:
        return f"<Conversation in session {self._session.id!r}>"

    @property
    def tokens(self) -> "RemoteTensor":
        """All that it has taken in or generated."""
        if self._transcript.tokens not in self._session:  # It was reset.
            self._transcript.open()
        return self._session[self._transcript.tokens]

    def generate(
        self,
        ids: TensorLike = (),
        max_tokens: int | None = None,
        stop: int | Iterable[int] | None = None,
        temperature: float = 0,
        top_p: float = 1,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Take in `ids`, and yield the tokens that follow, up to and including one of `stop`.

        Without `max_tokens` it may go on until the model's context is full. A temperature of 0
        takes the likeliest token. If you leave the loop, the conversation ends with the last token
        that you got.
        """
        generation = self._start(ids, max_tokens, stop, temperature, top_p, seed)
        try:
            while generation.wait():
                yield generation.take()
        finally:
            generation.close()

    def logits(self, ids: TensorLike = ()) -> Array:
        """Take in `ids`, and give the next token's logits, in float32."""
        given, claim = self._prepare(ids), Claim(self._transcript)
        try:
            self._transcript.room(claim.start, given.size, 0)
            return claim.take_in(claim.take_in_all_but_last_piece(given))
        except BaseException:
            claim.give_up(claim.start)
            raise

    def truncate(self, length: int) -> None:
        """Forget all but the first `length` tokens."""
        if (length := integer("length", length)) < 0:
            raise InvalidArgument(f"length is {length}; it can't be negative")
        self._end_generation()
        Claim(self._transcript).truncate(length)

    def _start(self, ids: TensorLike, max_tokens: int | None, *options: Any) -> Generation:
        if (max_tokens := optional_integer("max_tokens", max_tokens)) and max_tokens < 0:
            raise InvalidArgument(f"max_tokens is {max_tokens}; it can't be negative")
        sampling = Sampling.checked(*options)
        self._generation = Generation(self._transcript, self._prepare(ids), max_tokens, sampling)
        return self._generation

    def _prepare(self, ids: Any) -> Array:
        """The ids as an array. As any model does, it runs where a resident input is."""
        self._end_generation()
        if isinstance(ids, Handle):
            self._transcript.move_to(cast("RemoteTensor", ids).device)
            (ids,) = self._transcript.run(lambda p: ids)
        array = as_array("ids", ids).array
        if array.ndim == 2 and len(array) == 1:  # As a tokenizer gives them.
            array = array[0]
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise InvalidArgument(
                f"ids is {array.dtype} {show_shape(array.shape)}; it must be a list of integers"
            )
        return np.array(array, INT64)

    def _end_generation(self) -> None:
        if self._generation:
            self._generation.close()
