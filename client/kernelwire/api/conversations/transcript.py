"""The tensors of one conversation: its tokens, and the model's caches of keys and values.

Each has a row for a token. The caches may lack the last, which the model takes in at its next call.
So a token is among `tokens` as soon as it is drawn.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelwire.api.link import Link
from kernelwire.dtypes import INT64, Array
from kernelwire.errors import InvalidArgument, show_name
from kernelwire.tracing.function import function
from kernelwire.tracing.program import Program
from kernelwire.tracing.traced import Traced
from kernelwire.wire.functions import IDS, TOKENS, WRITER

NO_IDS = np.empty(0, INT64)
_CHANGED = "another call has changed the conversation since this one began"


class Transcript:
    def __init__(self, link: Link, model: Callable[..., Any] | str) -> None:
        self.link = link
        self._given, self._device = model, "cpu"
        self._look_up()

    def run(self, fn: Callable[..., Any], *tensors: Any) -> list[Array]:
        return self.link.call(Program.trace(fn, tensors)).run()

    def open(self) -> None:
        """Make `tokens`, if the session lacks it. The caches then follow it to its device."""
        if any(each.shape[0] for each in self.link.describe(only=self.tokens)):
            return
        self.run(self._make_tokens)
        # A session keeps a served model's version once it has a tensor of it. Until then a new one
        # may come, whose tensors have other names.
        while isinstance(self._given, str):
            made = self.tokens
            self._look_up()
            if self.tokens == made:
                return
            self.run(functools.partial(self._make_tokens, instead_of=made))

    def move_to(self, device: str) -> None:
        """Only an empty conversation can."""
        wanted = device.strip().lower()
        self.run(lambda p: p._one("put", {"value": NO_IDS}, device=wanted))  # It may be unknown.
        found = next(iter(self.link.describe(only=self.tokens)), None)
        if found and found.device != wanted:
            if found.shape[0]:
                raise InvalidArgument(
                    f"the conversation is on {found.device}, and can't move to {show_name(device)}"
                )
            held = {each.name for each in self.link.describe()}
            names = sorted(held.intersection(self.model.info.state))
            self.run(lambda p: [p._write("drop", name, {}, 0) for name in names])
        self._device = wanted
        self.open()

    def room(self, length: int, count: int, max_tokens: int | None) -> int | None:
        """How many tokens may follow `count` more ids. Refuses a call that wouldn't fit."""
        if not length + count:
            raise InvalidArgument("ids is empty, and so is the conversation; give at least one")
        if self._context is None:
            return max_tokens
        left = self._context - length - count
        if left < (1 if max_tokens is None else max_tokens):
            more = {None: ", and one is to be generated", 0: ""}.get(
                max_tokens, f", and max_tokens is {max_tokens}"
            )
            raise InvalidArgument(
                f"the conversation has {length} tokens, ids has {count}{more}; together they are "
                f"past the model's context of {self._context}"
            )
        return left if max_tokens is None else max_tokens

    def require_writer(self, p: Program, key: Traced) -> None:
        p._require(p[self.writer] == key, _CHANGED)

    def advance(self, p: Program, ids: Traced, length: Traced, key: Traced) -> Traced:
        """The model's steps, if the conversation is as the holder of `key` left it."""
        self.require_writer(p, key)
        p._require(p[self.tokens].shape[0] == length, _CHANGED)
        logits: Traced = p.run(self.model, ids)
        return logits

    def _make_tokens(self, p: Program, instead_of: str = "") -> None:
        if instead_of:
            p._write("drop", instead_of, {}, 0)
        initial = p._one("put", {"value": NO_IDS}, device=self._device)
        p._write("state", self.tokens, {"initial": initial}, 1)

    def _look_up(self) -> None:
        served, given = self.link.served, self._given
        found = served.look_up(given) if isinstance(given, str) else function(given)
        self.model = found._whole(served.find)
        info = self.model.info
        names = {name.partition("/")[2]: name for name in info.state}
        if not {TOKENS, WRITER} <= names.keys() or [each.name for each in info.inputs] != [IDS]:
            raise InvalidArgument(
                f"model is {given!r}; it must be one that kw.from_transformers made"
            )
        self.tokens, self.writer = names.pop(TOKENS), names.pop(WRITER)
        self.caches = list(names.values())
        (size,) = info.inputs[0].shape
        self._context = size.max if size.HasField("max") else None
        self.take_in = function(self.advance)
