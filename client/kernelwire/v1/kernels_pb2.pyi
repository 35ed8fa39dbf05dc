from kernelwire.v1 import creation_pb2 as _creation_pb2
from kernelwire.v1 import elementwise_pb2 as _elementwise_pb2
from kernelwire.v1 import indexing_pb2 as _indexing_pb2
from kernelwire.v1 import layers_pb2 as _layers_pb2
from kernelwire.v1 import layout_pb2 as _layout_pb2
from kernelwire.v1 import operators_pb2 as _operators_pb2
from kernelwire.v1 import program_pb2 as _program_pb2
from kernelwire.v1 import reductions_pb2 as _reductions_pb2
from kernelwire.v1 import sessions_pb2 as _sessions_pb2
from kernelwire.v1 import signature_pb2 as _signature_pb2
from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ExchangeRequest(_message.Message):
    __slots__ = ("run", "shared_chunk", "brief", "follow", "iterate", "chunk")
    RUN_FIELD_NUMBER: _ClassVar[int]
    SHARED_CHUNK_FIELD_NUMBER: _ClassVar[int]
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    ITERATE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    run: _program_pb2.RunRequest
    shared_chunk: _tensor_pb2.SharedRange
    brief: Brief
    follow: _sessions_pb2.FollowRequest
    iterate: _sessions_pb2.IterateRequest
    chunk: bytes
    def __init__(self, run: _Optional[_Union[_program_pb2.RunRequest, _Mapping]] = ..., shared_chunk: _Optional[_Union[_tensor_pb2.SharedRange, _Mapping]] = ..., brief: _Optional[_Union[Brief, _Mapping]] = ..., follow: _Optional[_Union[_sessions_pb2.FollowRequest, _Mapping]] = ..., iterate: _Optional[_Union[_sessions_pb2.IterateRequest, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class ExchangeResponse(_message.Message):
    __slots__ = ("result", "copied", "missing", "failure", "brief", "too_large", "followed", "declined", "turn", "chunk")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    COPIED_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    TOO_LARGE_FIELD_NUMBER: _ClassVar[int]
    FOLLOWED_FIELD_NUMBER: _ClassVar[int]
    DECLINED_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    result: _program_pb2.RunResponse
    copied: bool
    missing: Missing
    failure: Failure
    brief: Brief
    too_large: bool
    followed: _sessions_pb2.FollowResponse
    declined: bool
    turn: _sessions_pb2.IterateResponse
    chunk: bytes
    def __init__(self, result: _Optional[_Union[_program_pb2.RunResponse, _Mapping]] = ..., copied: bool = ..., missing: _Optional[_Union[Missing, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., brief: _Optional[_Union[Brief, _Mapping]] = ..., too_large: bool = ..., followed: _Optional[_Union[_sessions_pb2.FollowResponse, _Mapping]] = ..., declined: bool = ..., turn: _Optional[_Union[_sessions_pb2.IterateResponse, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class Brief(_message.Message):
    __slots__ = ("form", "data", "timeout", "request_id", "settled", "arena", "spare_segments", "shared")
    FORM_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    ARENA_FIELD_NUMBER: _ClassVar[int]
    SPARE_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    form: bytes
    data: _containers.RepeatedScalarFieldContainer[bytes]
    timeout: float
    request_id: str
    settled: _containers.RepeatedScalarFieldContainer[str]
    arena: bytes
    spare_segments: _containers.RepeatedScalarFieldContainer[int]
    shared: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.SharedRange]
    def __init__(self, form: _Optional[bytes] = ..., data: _Optional[_Iterable[bytes]] = ..., timeout: _Optional[float] = ..., request_id: _Optional[str] = ..., settled: _Optional[_Iterable[str]] = ..., arena: _Optional[bytes] = ..., spare_segments: _Optional[_Iterable[int]] = ..., shared: _Optional[_Iterable[_Union[_tensor_pb2.SharedRange, _Mapping]]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("code", "details", "reason", "step")
    CODE_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    code: str
    details: str
    reason: str
    step: str
    def __init__(self, code: _Optional[str] = ..., details: _Optional[str] = ..., reason: _Optional[str] = ..., step: _Optional[str] = ...) -> None: ...

class Missing(_message.Message):
    __slots__ = ("digests",)
    DIGESTS_FIELD_NUMBER: _ClassVar[int]
    digests: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, digests: _Optional[_Iterable[bytes]] = ...) -> None: ...
