from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REASON_UNSPECIFIED: _ClassVar[Reason]
    GENERAL: _ClassVar[Reason]
    SESSION_NOT_FOUND: _ClassVar[Reason]
    TENSOR_NOT_FOUND: _ClassVar[Reason]
    FUNCTION_MISSING: _ClassVar[Reason]
    NAME_TAKEN: _ClassVar[Reason]
    REQUEST_ID_REUSED: _ClassVar[Reason]
    MEMORY_LIMIT: _ClassVar[Reason]
    OWNER_LIMIT: _ClassVar[Reason]
    OVERLOADED: _ClassVar[Reason]
    REPLY_TOO_LARGE: _ClassVar[Reason]
    REPLY_LOST: _ClassVar[Reason]
    NO_STATE_DIR: _ClassVar[Reason]
    SHARED_MEMORY_GONE: _ClassVar[Reason]
    SHUTTING_DOWN: _ClassVar[Reason]
    TABLE_NOT_FOUND: _ClassVar[Reason]
    KEY_NOT_FOUND: _ClassVar[Reason]
    NO_ROOM_TO_WAIT: _ClassVar[Reason]
    FUNCTION_CHANGED: _ClassVar[Reason]
    SESSION_MOVED: _ClassVar[Reason]
    TABLE_FULL: _ClassVar[Reason]
    NOTHING_TO_DRAW: _ClassVar[Reason]
    NO_PRIORITY: _ClassVar[Reason]
REASON_UNSPECIFIED: Reason
GENERAL: Reason
SESSION_NOT_FOUND: Reason
TENSOR_NOT_FOUND: Reason
FUNCTION_MISSING: Reason
NAME_TAKEN: Reason
REQUEST_ID_REUSED: Reason
MEMORY_LIMIT: Reason
OWNER_LIMIT: Reason
OVERLOADED: Reason
REPLY_TOO_LARGE: Reason
REPLY_LOST: Reason
NO_STATE_DIR: Reason
SHARED_MEMORY_GONE: Reason
SHUTTING_DOWN: Reason
TABLE_NOT_FOUND: Reason
KEY_NOT_FOUND: Reason
NO_ROOM_TO_WAIT: Reason
FUNCTION_CHANGED: Reason
SESSION_MOVED: Reason
TABLE_FULL: Reason
NOTHING_TO_DRAW: Reason
NO_PRIORITY: Reason

class RpcStatus(_message.Message):
    __slots__ = ("code", "message", "details")
    class Detail(_message.Message):
        __slots__ = ("type_url", "value")
        TYPE_URL_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        type_url: str
        value: bytes
        def __init__(self, type_url: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    details: _containers.RepeatedCompositeFieldContainer[RpcStatus.Detail]
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., details: _Optional[_Iterable[_Union[RpcStatus.Detail, _Mapping]]] = ...) -> None: ...

class ErrorInfo(_message.Message):
    __slots__ = ("reason", "domain", "metadata")
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    REASON_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    reason: str
    domain: str
    metadata: _containers.ScalarMap[str, str]
    def __init__(self, reason: _Optional[str] = ..., domain: _Optional[str] = ..., metadata: _Optional[_Mapping[str, str]] = ...) -> None: ...
