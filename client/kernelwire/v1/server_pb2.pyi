from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InfoResponse(_message.Message):
    __slots__ = ("version", "instruction_set", "threads", "devices", "limits", "memory_in_use", "memory_pooled", "memory", "owner", "owner_memory", "admin")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTION_SET_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_IN_USE_FIELD_NUMBER: _ClassVar[int]
    MEMORY_POOLED_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    OWNER_MEMORY_FIELD_NUMBER: _ClassVar[int]
    ADMIN_FIELD_NUMBER: _ClassVar[int]
    version: str
    instruction_set: str
    threads: int
    devices: _containers.RepeatedCompositeFieldContainer[DeviceInfo]
    limits: Limits
    memory_in_use: int
    memory_pooled: int
    memory: MemoryUse
    owner: str
    owner_memory: MemoryUse
    admin: bool
    def __init__(self, version: _Optional[str] = ..., instruction_set: _Optional[str] = ..., threads: _Optional[int] = ..., devices: _Optional[_Iterable[_Union[DeviceInfo, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., memory_in_use: _Optional[int] = ..., memory_pooled: _Optional[int] = ..., memory: _Optional[_Union[MemoryUse, _Mapping]] = ..., owner: _Optional[str] = ..., owner_memory: _Optional[_Union[MemoryUse, _Mapping]] = ..., admin: bool = ...) -> None: ...

class MemoryUse(_message.Message):
    __slots__ = ("tensors", "results", "functions", "receipts", "shared_segments", "calls", "pool")
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    SHARED_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    POOL_FIELD_NUMBER: _ClassVar[int]
    tensors: int
    results: int
    functions: int
    receipts: int
    shared_segments: int
    calls: int
    pool: int
    def __init__(self, tensors: _Optional[int] = ..., results: _Optional[int] = ..., functions: _Optional[int] = ..., receipts: _Optional[int] = ..., shared_segments: _Optional[int] = ..., calls: _Optional[int] = ..., pool: _Optional[int] = ...) -> None: ...

class DeviceInfo(_message.Message):
    __slots__ = ("name", "adapter", "memory_limit", "memory_in_use", "shader_runs", "cpu_fallbacks", "pipelines", "submissions")
    class ShaderRunsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class CpuFallbacksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_IN_USE_FIELD_NUMBER: _ClassVar[int]
    SHADER_RUNS_FIELD_NUMBER: _ClassVar[int]
    CPU_FALLBACKS_FIELD_NUMBER: _ClassVar[int]
    PIPELINES_FIELD_NUMBER: _ClassVar[int]
    SUBMISSIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    adapter: str
    memory_limit: int
    memory_in_use: int
    shader_runs: _containers.ScalarMap[str, int]
    cpu_fallbacks: _containers.ScalarMap[str, int]
    pipelines: int
    submissions: int
    def __init__(self, name: _Optional[str] = ..., adapter: _Optional[str] = ..., memory_limit: _Optional[int] = ..., memory_in_use: _Optional[int] = ..., shader_runs: _Optional[_Mapping[str, int]] = ..., cpu_fallbacks: _Optional[_Mapping[str, int]] = ..., pipelines: _Optional[int] = ..., submissions: _Optional[int] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("message_bytes", "memory_bytes", "shared_memory_bytes", "program_steps", "map_depth", "sessions", "names_per_session", "name_bytes", "calls", "streams", "idle_session_seconds", "request_id_seconds", "stall_seconds", "owner_memory_bytes")
    MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    SHARED_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_STEPS_FIELD_NUMBER: _ClassVar[int]
    MAP_DEPTH_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    NAMES_PER_SESSION_FIELD_NUMBER: _ClassVar[int]
    NAME_BYTES_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    STREAMS_FIELD_NUMBER: _ClassVar[int]
    IDLE_SESSION_SECONDS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_SECONDS_FIELD_NUMBER: _ClassVar[int]
    STALL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OWNER_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    message_bytes: int
    memory_bytes: int
    shared_memory_bytes: int
    program_steps: int
    map_depth: int
    sessions: int
    names_per_session: int
    name_bytes: int
    calls: int
    streams: int
    idle_session_seconds: float
    request_id_seconds: float
    stall_seconds: float
    owner_memory_bytes: int
    def __init__(self, message_bytes: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., shared_memory_bytes: _Optional[int] = ..., program_steps: _Optional[int] = ..., map_depth: _Optional[int] = ..., sessions: _Optional[int] = ..., names_per_session: _Optional[int] = ..., name_bytes: _Optional[int] = ..., calls: _Optional[int] = ..., streams: _Optional[int] = ..., idle_session_seconds: _Optional[float] = ..., request_id_seconds: _Optional[float] = ..., stall_seconds: _Optional[float] = ..., owner_memory_bytes: _Optional[int] = ...) -> None: ...

class OpenSharedMemoryRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OpenSharedMemoryResponse(_message.Message):
    __slots__ = ("socket", "arena", "lines")
    SOCKET_FIELD_NUMBER: _ClassVar[int]
    ARENA_FIELD_NUMBER: _ClassVar[int]
    LINES_FIELD_NUMBER: _ClassVar[int]
    socket: str
    arena: bytes
    lines: bool
    def __init__(self, socket: _Optional[str] = ..., arena: _Optional[bytes] = ..., lines: bool = ...) -> None: ...

class SegmentRequest(_message.Message):
    __slots__ = ("arena", "allocate", "take", "release", "retire", "line")
    ARENA_FIELD_NUMBER: _ClassVar[int]
    ALLOCATE_FIELD_NUMBER: _ClassVar[int]
    TAKE_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    RETIRE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    arena: bytes
    allocate: int
    take: int
    release: int
    retire: int
    line: bool
    def __init__(self, arena: _Optional[bytes] = ..., allocate: _Optional[int] = ..., take: _Optional[int] = ..., release: _Optional[int] = ..., retire: _Optional[int] = ..., line: bool = ...) -> None: ...

class SegmentResponse(_message.Message):
    __slots__ = ("segment", "size", "discarded")
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DISCARDED_FIELD_NUMBER: _ClassVar[int]
    segment: int
    size: int
    discarded: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, segment: _Optional[int] = ..., size: _Optional[int] = ..., discarded: _Optional[_Iterable[int]] = ...) -> None: ...
