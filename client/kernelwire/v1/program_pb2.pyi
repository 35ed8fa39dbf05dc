from kernelwire.v1 import operators_pb2 as _operators_pb2
from kernelwire.v1 import sessions_pb2 as _sessions_pb2
from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Program(_message.Message):
    __slots__ = ("parameters", "steps", "outputs")
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    parameters: _containers.RepeatedScalarFieldContainer[str]
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, parameters: _Optional[_Iterable[str]] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., outputs: _Optional[_Iterable[str]] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("results", "slice_copy", "narrow_copy", "select_copy", "slice_scatter", "index", "cumsum", "bmm", "matmul", "where", "add", "sub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge", "to", "permute", "transpose", "reshape", "softmax", "topk", "map", "neg", "run", "size", "divmod", "sized", "get", "put", "copy_index", "extend", "accumulator", "drop")
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    SLICE_COPY_FIELD_NUMBER: _ClassVar[int]
    NARROW_COPY_FIELD_NUMBER: _ClassVar[int]
    SELECT_COPY_FIELD_NUMBER: _ClassVar[int]
    SLICE_SCATTER_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    CUMSUM_FIELD_NUMBER: _ClassVar[int]
    BMM_FIELD_NUMBER: _ClassVar[int]
    MATMUL_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    ADD_FIELD_NUMBER: _ClassVar[int]
    SUB_FIELD_NUMBER: _ClassVar[int]
    MUL_FIELD_NUMBER: _ClassVar[int]
    DIV_FIELD_NUMBER: _ClassVar[int]
    EQ_FIELD_NUMBER: _ClassVar[int]
    NE_FIELD_NUMBER: _ClassVar[int]
    LT_FIELD_NUMBER: _ClassVar[int]
    LE_FIELD_NUMBER: _ClassVar[int]
    GT_FIELD_NUMBER: _ClassVar[int]
    GE_FIELD_NUMBER: _ClassVar[int]
    TO_FIELD_NUMBER: _ClassVar[int]
    PERMUTE_FIELD_NUMBER: _ClassVar[int]
    TRANSPOSE_FIELD_NUMBER: _ClassVar[int]
    RESHAPE_FIELD_NUMBER: _ClassVar[int]
    SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    TOPK_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    NEG_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    DIVMOD_FIELD_NUMBER: _ClassVar[int]
    SIZED_FIELD_NUMBER: _ClassVar[int]
    GET_FIELD_NUMBER: _ClassVar[int]
    PUT_FIELD_NUMBER: _ClassVar[int]
    COPY_INDEX_FIELD_NUMBER: _ClassVar[int]
    EXTEND_FIELD_NUMBER: _ClassVar[int]
    ACCUMULATOR_FIELD_NUMBER: _ClassVar[int]
    DROP_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedScalarFieldContainer[str]
    slice_copy: _operators_pb2.SliceCopyRequest
    narrow_copy: _operators_pb2.NarrowCopyRequest
    select_copy: _operators_pb2.SelectCopyRequest
    slice_scatter: _operators_pb2.SliceScatterRequest
    index: _operators_pb2.IndexRequest
    cumsum: _operators_pb2.CumsumRequest
    bmm: _operators_pb2.BmmRequest
    matmul: _operators_pb2.BinaryRequest
    where: _operators_pb2.WhereRequest
    add: _operators_pb2.BinaryRequest
    sub: _operators_pb2.BinaryRequest
    mul: _operators_pb2.BinaryRequest
    div: _operators_pb2.BinaryRequest
    eq: _operators_pb2.BinaryRequest
    ne: _operators_pb2.BinaryRequest
    lt: _operators_pb2.BinaryRequest
    le: _operators_pb2.BinaryRequest
    gt: _operators_pb2.BinaryRequest
    ge: _operators_pb2.BinaryRequest
    to: _operators_pb2.ToRequest
    permute: _operators_pb2.PermuteRequest
    transpose: _operators_pb2.TransposeRequest
    reshape: _operators_pb2.ReshapeRequest
    softmax: _operators_pb2.SoftmaxRequest
    topk: _operators_pb2.TopkRequest
    map: MapRequest
    neg: _operators_pb2.UnaryRequest
    run: RunFunctionRequest
    size: SizeRequest
    divmod: _operators_pb2.BinaryRequest
    sized: SizedStep
    get: _sessions_pb2.GetRequest
    put: _sessions_pb2.PutRequest
    copy_index: _sessions_pb2.CopyIndexRequest
    extend: _sessions_pb2.ExtendRequest
    accumulator: _sessions_pb2.AccumulatorRequest
    drop: _sessions_pb2.DropRequest
    def __init__(self, results: _Optional[_Iterable[str]] = ..., slice_copy: _Optional[_Union[_operators_pb2.SliceCopyRequest, _Mapping]] = ..., narrow_copy: _Optional[_Union[_operators_pb2.NarrowCopyRequest, _Mapping]] = ..., select_copy: _Optional[_Union[_operators_pb2.SelectCopyRequest, _Mapping]] = ..., slice_scatter: _Optional[_Union[_operators_pb2.SliceScatterRequest, _Mapping]] = ..., index: _Optional[_Union[_operators_pb2.IndexRequest, _Mapping]] = ..., cumsum: _Optional[_Union[_operators_pb2.CumsumRequest, _Mapping]] = ..., bmm: _Optional[_Union[_operators_pb2.BmmRequest, _Mapping]] = ..., matmul: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., where: _Optional[_Union[_operators_pb2.WhereRequest, _Mapping]] = ..., add: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., sub: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., mul: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., div: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., eq: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., ne: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., lt: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., le: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., gt: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., ge: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., to: _Optional[_Union[_operators_pb2.ToRequest, _Mapping]] = ..., permute: _Optional[_Union[_operators_pb2.PermuteRequest, _Mapping]] = ..., transpose: _Optional[_Union[_operators_pb2.TransposeRequest, _Mapping]] = ..., reshape: _Optional[_Union[_operators_pb2.ReshapeRequest, _Mapping]] = ..., softmax: _Optional[_Union[_operators_pb2.SoftmaxRequest, _Mapping]] = ..., topk: _Optional[_Union[_operators_pb2.TopkRequest, _Mapping]] = ..., map: _Optional[_Union[MapRequest, _Mapping]] = ..., neg: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., run: _Optional[_Union[RunFunctionRequest, _Mapping]] = ..., size: _Optional[_Union[SizeRequest, _Mapping]] = ..., divmod: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., sized: _Optional[_Union[SizedStep, _Mapping]] = ..., get: _Optional[_Union[_sessions_pb2.GetRequest, _Mapping]] = ..., put: _Optional[_Union[_sessions_pb2.PutRequest, _Mapping]] = ..., copy_index: _Optional[_Union[_sessions_pb2.CopyIndexRequest, _Mapping]] = ..., extend: _Optional[_Union[_sessions_pb2.ExtendRequest, _Mapping]] = ..., accumulator: _Optional[_Union[_sessions_pb2.AccumulatorRequest, _Mapping]] = ..., drop: _Optional[_Union[_sessions_pb2.DropRequest, _Mapping]] = ...) -> None: ...

class MapRequest(_message.Message):
    __slots__ = ("body", "xs", "raw")
    BODY_FIELD_NUMBER: _ClassVar[int]
    XS_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    body: Program
    xs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    raw: bool
    def __init__(self, body: _Optional[_Union[Program, _Mapping]] = ..., xs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., raw: bool = ...) -> None: ...

class SizedStep(_message.Message):
    __slots__ = ("step", "sizes")
    STEP_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    step: Step
    sizes: _containers.RepeatedCompositeFieldContainer[SizeArgument]
    def __init__(self, step: _Optional[_Union[Step, _Mapping]] = ..., sizes: _Optional[_Iterable[_Union[SizeArgument, _Mapping]]] = ...) -> None: ...

class SizeArgument(_message.Message):
    __slots__ = ("field", "item", "bound", "variable")
    FIELD_FIELD_NUMBER: _ClassVar[int]
    ITEM_FIELD_NUMBER: _ClassVar[int]
    BOUND_FIELD_NUMBER: _ClassVar[int]
    VARIABLE_FIELD_NUMBER: _ClassVar[int]
    field: str
    item: int
    bound: str
    variable: str
    def __init__(self, field: _Optional[str] = ..., item: _Optional[int] = ..., bound: _Optional[str] = ..., variable: _Optional[str] = ...) -> None: ...

class SizeRequest(_message.Message):
    __slots__ = ("input", "dim")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ...) -> None: ...

class Function(_message.Message):
    __slots__ = ("program", "constants")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    program: Program
    constants: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, program: _Optional[_Union[Program, _Mapping]] = ..., constants: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class RunFunctionRequest(_message.Message):
    __slots__ = ("function", "inputs")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    function: str
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, function: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("program", "function", "functions", "inputs", "keep", "holder", "release", "settled", "timeout", "arena", "session", "incarnation", "request_id", "raw")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    ARENA_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    program: Program
    function: str
    functions: _containers.RepeatedCompositeFieldContainer[Function]
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    keep: _containers.RepeatedScalarFieldContainer[str]
    holder: str
    release: _containers.RepeatedScalarFieldContainer[str]
    settled: _containers.RepeatedScalarFieldContainer[str]
    timeout: float
    arena: bytes
    session: str
    incarnation: int
    request_id: str
    raw: bool
    def __init__(self, program: _Optional[_Union[Program, _Mapping]] = ..., function: _Optional[str] = ..., functions: _Optional[_Iterable[_Union[Function, _Mapping]]] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., keep: _Optional[_Iterable[str]] = ..., holder: _Optional[str] = ..., release: _Optional[_Iterable[str]] = ..., settled: _Optional[_Iterable[str]] = ..., timeout: _Optional[float] = ..., arena: _Optional[bytes] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ..., raw: bool = ...) -> None: ...

class RunResponse(_message.Message):
    __slots__ = ("outputs", "kept", "proxied", "functions")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    PROXIED_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    kept: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorInfo]
    proxied: bool
    functions: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, outputs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., kept: _Optional[_Iterable[_Union[_tensor_pb2.TensorInfo, _Mapping]]] = ..., proxied: bool = ..., functions: _Optional[_Iterable[str]] = ...) -> None: ...
