"""A model that has been loaded: how to convert it, and the calls that check the result."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import kernelwire as kw


class Case(NamedTuple):
    label: str
    ours: Callable[[kw.Session, kw.Function], Any]
    theirs: Callable[[], Any]
    required: bool = True
    """Otherwise the export's guards may refuse its sizes."""


class Source(NamedTuple):
    model: Any
    """The PyTorch module."""
    convert: Callable[[str | None], kw.Function]
    """Takes the format of the weights."""
    cases: Sequence[Case]
    size_names: Sequence[str] = ()
    """For the dynamic sizes, in the order in which the inputs have them."""
    notes: Sequence[str] = ()
    """What a caller has to know."""


def first_line(error: BaseException) -> str:
    """Libraries' messages run to many lines."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
