"""Copies a message's fields into the dataclasses that the SDK reports with."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import Message


def fields_of(message: Message, kind: type | None = None) -> dict[str, Any]:
    """Those that the class has too. A message or a map is a dict, and an unset option is None."""
    return {
        field.name: None
        if field.has_presence and not (field.message_type or message.HasField(field.name))
        else _plain(getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if kind is None or field.name in kind.__annotations__
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Message):
        return fields_of(value)
    return dict(value) if isinstance(value, Mapping) else value
