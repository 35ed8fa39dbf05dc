"""Takes the tensors out of what a traced function returns, and puts results in their places."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kernelwire.errors import InvalidArgument
from kernelwire.v1.signature_pb2 import Nest

_KEYED = Nest.KIND_DICT, Nest.KIND_RECORD, Nest.KIND_NAMED_TUPLE


class Record(dict[str, Any]):
    """Stands for an object that a model returns, such as a dataclass, whose class isn't here.

    Its fields can be read by name, as attributes, or by position.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no field {name!r} among {list(self)}")
        return self[name]

    def __missing__(self, key: object) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]


def leaves(nest: Any) -> list[Any]:
    """The values in nested tuples, lists and dicts, apart from None."""
    if isinstance(nest, tuple | list | dict):
        items = nest.values() if isinstance(nest, dict) else nest
        return [leaf for item in items for leaf in leaves(item)]
    return [] if nest is None else [nest]


def refilled(nest: Any, values: Iterator[Any]) -> Any:
    """`nest` with each of its leaves replaced by the next value."""
    if isinstance(nest, tuple | list | dict):
        return map_items(lambda item: refilled(item, values), nest)
    return None if nest is None else next(values)


def map_items(change: Callable[[Any], Any], nest: Any) -> Any:
    """`nest` with each of its own items changed. A leaf stays as it is."""
    if isinstance(nest, dict):
        fields = {key: change(item) for key, item in nest.items()}
        return Record(fields) if type(nest) is Record else fields
    if isinstance(nest, tuple | list):
        items = [change(item) for item in nest]
        return getattr(nest, "_make", type(nest))(items)  # A named tuple keeps its names.
    return nest


def arranged_as(form: Any, nest: Any, both: str) -> Any:
    """The leaves of `nest`, in the containers and the order of `form`. `both` names the two."""
    with contextlib.suppress(InvalidArgument):
        found = leaves_as(encode(form), nest)
        if not any(isinstance(each, tuple | list | dict | None) for each in found):
            return refilled(form, iter(found))
    raise InvalidArgument(f"{both} must be nested alike")


def encode(nest: Any, key: object = None) -> Nest:
    kind, keys = Nest.KIND_NONE if nest is None else Nest.KIND_UNSPECIFIED, None
    items: Any = ()
    if isinstance(nest, dict):
        kind = Nest.KIND_RECORD if type(nest) is Record else Nest.KIND_DICT
        keys, items = list(nest), nest.values()
        if not all(type(each) in (str, int) for each in keys):
            raise InvalidArgument(f"an output is a dict with the keys {keys}; use str or int")
    elif isinstance(nest, tuple):
        keys, items = getattr(nest, "_fields", None), nest
        kind = Nest.KIND_NAMED_TUPLE if keys else Nest.KIND_TUPLE
    elif isinstance(nest, list):
        kind, items = Nest.KIND_LIST, nest
    return Nest(
        kind=kind,
        items=map(encode, items, keys or itertools.repeat(None)),
        name=key if isinstance(key, str) else None,
        number=key if isinstance(key, int) else None,
    )


def leaves_as(form: Nest, nest: Any) -> list[Any]:
    """In the form's order, whatever that of a dict. A leaf may itself be a list."""
    if form.kind == Nest.KIND_UNSPECIFIED:
        return [nest]
    items: list[Any] | None = None
    if form.kind == Nest.KIND_NONE:
        items = [] if nest is None else None
    elif form.kind in (Nest.KIND_DICT, Nest.KIND_RECORD):
        fields = nest if isinstance(nest, Mapping) else getattr(nest, "__dict__", {})
        keys = _keys(form)
        if form.kind == Nest.KIND_RECORD:  # It may hide its Nones, and have other attributes.
            pairs = zip(keys, form.items, strict=True)
            items = [
                fields.get(k) for k, item in pairs if k in fields or item.kind == item.KIND_NONE
            ]
        elif fields.keys() == set(keys):
            items = [fields[key] for key in keys]
    elif isinstance(nest, tuple | list):
        items = list(nest)
    if items is None or len(items) != len(form.items):
        raise InvalidArgument("it is not nested as it was in the export")
    return [leaf for pair in zip(form.items, items, strict=True) for leaf in leaves_as(*pair)]


def output_names(form: Nest) -> list[str]:
    """For each leaf, its keys joined by dots. Outside a dict or a record, `output_N`."""
    names = [".".join(path) for path in _paths(form)]
    is_named = form.kind in _KEYED and all(names) and len(set(names)) == len(names)
    return names if is_named else [f"output_{at}" for at in range(len(names))]


def _paths(form: Nest) -> Iterator[tuple[str, ...]]:
    if form.kind == Nest.KIND_UNSPECIFIED:
        yield ()
    keys = _keys(form) if form.kind in _KEYED else range(len(form.items))
    for key, item in zip(keys, form.items, strict=True):
        yield from ((str(key), *path) for path in _paths(item))


def _keys(message: Nest) -> list[Any]:
    return [each.number if each.HasField("number") else each.name for each in message.items]


def decode(message: Nest) -> Any:
    """With "" for each leaf."""
    items, keys = list(map(decode, message.items)), _keys(message)
    match message.kind:
        case Nest.KIND_NONE:
            return None
        case Nest.KIND_TUPLE:
            return tuple(items)
        case Nest.KIND_LIST:
            return items
        case Nest.KIND_DICT:
            return dict(zip(keys, items, strict=True))
        case Nest.KIND_RECORD:
            return Record(zip(keys, items, strict=True))
        case Nest.KIND_NAMED_TUPLE:
            return collections.namedtuple("Outputs", keys, rename=True)(*items)
    return ""
