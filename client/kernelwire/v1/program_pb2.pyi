from kernelwire.v1 import creation_pb2 as _creation_pb2
from kernelwire.v1 import elementwise_pb2 as _elementwise_pb2
from kernelwire.v1 import indexing_pb2 as _indexing_pb2
from kernelwire.v1 import layers_pb2 as _layers_pb2
from kernelwire.v1 import layout_pb2 as _layout_pb2
from kernelwire.v1 import operators_pb2 as _operators_pb2
from kernelwire.v1 import reductions_pb2 as _reductions_pb2
from kernelwire.v1 import sessions_pb2 as _sessions_pb2
from kernelwire.v1 import signature_pb2 as _signature_pb2
from kernelwire.v1 import table_steps_pb2 as _table_steps_pb2
from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Program(_message.Message):
    __slots__ = ("parameters", "steps", "outputs", "inputs", "batch")
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    parameters: _containers.RepeatedScalarFieldContainer[str]
    steps: _containers.RepeatedCompositeFieldContainer[Step]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    inputs: _containers.RepeatedCompositeFieldContainer[_signature_pb2.InputInfo]
    batch: bool
    def __init__(self, parameters: _Optional[_Iterable[str]] = ..., steps: _Optional[_Iterable[_Union[Step, _Mapping]]] = ..., outputs: _Optional[_Iterable[str]] = ..., inputs: _Optional[_Iterable[_Union[_signature_pb2.InputInfo, _Mapping]]] = ..., batch: bool = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("results", "slice_copy", "narrow_copy", "select_copy", "slice_scatter", "index", "cumsum", "bmm", "matmul", "where", "add", "sub", "mul", "div", "eq", "ne", "lt", "le", "gt", "ge", "to", "permute", "transpose", "reshape", "softmax", "topk", "map", "scan", "cond", "neg", "abs", "sign", "reciprocal", "square", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "log2", "sin", "cos", "tanh", "erf", "floor", "ceil", "round", "trunc", "sigmoid", "relu", "gelu", "silu", "isnan", "isinf", "logical_not", "bitwise_not", "pow", "maximum", "minimum", "remainder", "floor_divide", "logical_and", "logical_or", "bitwise_and", "bitwise_or", "bitwise_xor", "clamp", "masked_fill", "sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all", "var", "std", "logsumexp", "log_softmax", "index_select", "gather", "scatter", "scatter_add", "index_add", "embedding", "sort", "argsort", "searchsorted", "cat", "stack", "squeeze", "unsqueeze", "flatten", "expand", "flip", "tril", "triu", "pad", "arange", "full", "zeros", "ones", "rand", "randn", "randint", "multinomial", "linear", "layer_norm", "rms_norm", "scaled_dot_product_attention", "conv1d", "conv2d", "conv3d", "max_pool2d", "max_pool3d", "avg_pool2d", "avg_pool3d", "cumprod", "run", "size", "require", "sized", "get", "put", "copy_index", "extend", "accumulator", "drop", "truncate", "update", "first_index", "state", "table_extend", "table_upsert", "table_delete", "table_get", "table_search", "table_sample", "table_update_priorities", "table_pop")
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
    SCAN_FIELD_NUMBER: _ClassVar[int]
    COND_FIELD_NUMBER: _ClassVar[int]
    NEG_FIELD_NUMBER: _ClassVar[int]
    ABS_FIELD_NUMBER: _ClassVar[int]
    SIGN_FIELD_NUMBER: _ClassVar[int]
    RECIPROCAL_FIELD_NUMBER: _ClassVar[int]
    SQUARE_FIELD_NUMBER: _ClassVar[int]
    SQRT_FIELD_NUMBER: _ClassVar[int]
    RSQRT_FIELD_NUMBER: _ClassVar[int]
    EXP_FIELD_NUMBER: _ClassVar[int]
    EXPM1_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    LOG1P_FIELD_NUMBER: _ClassVar[int]
    LOG2_FIELD_NUMBER: _ClassVar[int]
    SIN_FIELD_NUMBER: _ClassVar[int]
    COS_FIELD_NUMBER: _ClassVar[int]
    TANH_FIELD_NUMBER: _ClassVar[int]
    ERF_FIELD_NUMBER: _ClassVar[int]
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    CEIL_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    TRUNC_FIELD_NUMBER: _ClassVar[int]
    SIGMOID_FIELD_NUMBER: _ClassVar[int]
    RELU_FIELD_NUMBER: _ClassVar[int]
    GELU_FIELD_NUMBER: _ClassVar[int]
    SILU_FIELD_NUMBER: _ClassVar[int]
    ISNAN_FIELD_NUMBER: _ClassVar[int]
    ISINF_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_NOT_FIELD_NUMBER: _ClassVar[int]
    BITWISE_NOT_FIELD_NUMBER: _ClassVar[int]
    POW_FIELD_NUMBER: _ClassVar[int]
    MAXIMUM_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_FIELD_NUMBER: _ClassVar[int]
    REMAINDER_FIELD_NUMBER: _ClassVar[int]
    FLOOR_DIVIDE_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_AND_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_OR_FIELD_NUMBER: _ClassVar[int]
    BITWISE_AND_FIELD_NUMBER: _ClassVar[int]
    BITWISE_OR_FIELD_NUMBER: _ClassVar[int]
    BITWISE_XOR_FIELD_NUMBER: _ClassVar[int]
    CLAMP_FIELD_NUMBER: _ClassVar[int]
    MASKED_FILL_FIELD_NUMBER: _ClassVar[int]
    SUM_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    PROD_FIELD_NUMBER: _ClassVar[int]
    AMAX_FIELD_NUMBER: _ClassVar[int]
    AMIN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    ARGMAX_FIELD_NUMBER: _ClassVar[int]
    ARGMIN_FIELD_NUMBER: _ClassVar[int]
    ANY_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    VAR_FIELD_NUMBER: _ClassVar[int]
    STD_FIELD_NUMBER: _ClassVar[int]
    LOGSUMEXP_FIELD_NUMBER: _ClassVar[int]
    LOG_SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    INDEX_SELECT_FIELD_NUMBER: _ClassVar[int]
    GATHER_FIELD_NUMBER: _ClassVar[int]
    SCATTER_FIELD_NUMBER: _ClassVar[int]
    SCATTER_ADD_FIELD_NUMBER: _ClassVar[int]
    INDEX_ADD_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_FIELD_NUMBER: _ClassVar[int]
    SORT_FIELD_NUMBER: _ClassVar[int]
    ARGSORT_FIELD_NUMBER: _ClassVar[int]
    SEARCHSORTED_FIELD_NUMBER: _ClassVar[int]
    CAT_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    SQUEEZE_FIELD_NUMBER: _ClassVar[int]
    UNSQUEEZE_FIELD_NUMBER: _ClassVar[int]
    FLATTEN_FIELD_NUMBER: _ClassVar[int]
    EXPAND_FIELD_NUMBER: _ClassVar[int]
    FLIP_FIELD_NUMBER: _ClassVar[int]
    TRIL_FIELD_NUMBER: _ClassVar[int]
    TRIU_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    ARANGE_FIELD_NUMBER: _ClassVar[int]
    FULL_FIELD_NUMBER: _ClassVar[int]
    ZEROS_FIELD_NUMBER: _ClassVar[int]
    ONES_FIELD_NUMBER: _ClassVar[int]
    RAND_FIELD_NUMBER: _ClassVar[int]
    RANDN_FIELD_NUMBER: _ClassVar[int]
    RANDINT_FIELD_NUMBER: _ClassVar[int]
    MULTINOMIAL_FIELD_NUMBER: _ClassVar[int]
    LINEAR_FIELD_NUMBER: _ClassVar[int]
    LAYER_NORM_FIELD_NUMBER: _ClassVar[int]
    RMS_NORM_FIELD_NUMBER: _ClassVar[int]
    SCALED_DOT_PRODUCT_ATTENTION_FIELD_NUMBER: _ClassVar[int]
    CONV1D_FIELD_NUMBER: _ClassVar[int]
    CONV2D_FIELD_NUMBER: _ClassVar[int]
    CONV3D_FIELD_NUMBER: _ClassVar[int]
    MAX_POOL2D_FIELD_NUMBER: _ClassVar[int]
    MAX_POOL3D_FIELD_NUMBER: _ClassVar[int]
    AVG_POOL2D_FIELD_NUMBER: _ClassVar[int]
    AVG_POOL3D_FIELD_NUMBER: _ClassVar[int]
    CUMPROD_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    REQUIRE_FIELD_NUMBER: _ClassVar[int]
    SIZED_FIELD_NUMBER: _ClassVar[int]
    GET_FIELD_NUMBER: _ClassVar[int]
    PUT_FIELD_NUMBER: _ClassVar[int]
    COPY_INDEX_FIELD_NUMBER: _ClassVar[int]
    EXTEND_FIELD_NUMBER: _ClassVar[int]
    ACCUMULATOR_FIELD_NUMBER: _ClassVar[int]
    DROP_FIELD_NUMBER: _ClassVar[int]
    TRUNCATE_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    FIRST_INDEX_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TABLE_EXTEND_FIELD_NUMBER: _ClassVar[int]
    TABLE_UPSERT_FIELD_NUMBER: _ClassVar[int]
    TABLE_DELETE_FIELD_NUMBER: _ClassVar[int]
    TABLE_GET_FIELD_NUMBER: _ClassVar[int]
    TABLE_SEARCH_FIELD_NUMBER: _ClassVar[int]
    TABLE_SAMPLE_FIELD_NUMBER: _ClassVar[int]
    TABLE_UPDATE_PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    TABLE_POP_FIELD_NUMBER: _ClassVar[int]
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
    scan: ScanRequest
    cond: CondRequest
    neg: _operators_pb2.UnaryRequest
    abs: _operators_pb2.UnaryRequest
    sign: _operators_pb2.UnaryRequest
    reciprocal: _operators_pb2.UnaryRequest
    square: _operators_pb2.UnaryRequest
    sqrt: _operators_pb2.UnaryRequest
    rsqrt: _operators_pb2.UnaryRequest
    exp: _operators_pb2.UnaryRequest
    expm1: _operators_pb2.UnaryRequest
    log: _operators_pb2.UnaryRequest
    log1p: _operators_pb2.UnaryRequest
    log2: _operators_pb2.UnaryRequest
    sin: _operators_pb2.UnaryRequest
    cos: _operators_pb2.UnaryRequest
    tanh: _operators_pb2.UnaryRequest
    erf: _operators_pb2.UnaryRequest
    floor: _operators_pb2.UnaryRequest
    ceil: _operators_pb2.UnaryRequest
    round: _elementwise_pb2.RoundRequest
    trunc: _operators_pb2.UnaryRequest
    sigmoid: _operators_pb2.UnaryRequest
    relu: _operators_pb2.UnaryRequest
    gelu: _elementwise_pb2.GeluRequest
    silu: _operators_pb2.UnaryRequest
    isnan: _operators_pb2.UnaryRequest
    isinf: _operators_pb2.UnaryRequest
    logical_not: _operators_pb2.UnaryRequest
    bitwise_not: _operators_pb2.UnaryRequest
    pow: _elementwise_pb2.PowRequest
    maximum: _operators_pb2.BinaryRequest
    minimum: _operators_pb2.BinaryRequest
    remainder: _operators_pb2.BinaryRequest
    floor_divide: _operators_pb2.BinaryRequest
    logical_and: _operators_pb2.BinaryRequest
    logical_or: _operators_pb2.BinaryRequest
    bitwise_and: _operators_pb2.BinaryRequest
    bitwise_or: _operators_pb2.BinaryRequest
    bitwise_xor: _operators_pb2.BinaryRequest
    clamp: _elementwise_pb2.ClampRequest
    masked_fill: _elementwise_pb2.MaskedFillRequest
    sum: _reductions_pb2.SumRequest
    mean: _reductions_pb2.SumRequest
    prod: _reductions_pb2.ProdRequest
    amax: _reductions_pb2.ReduceRequest
    amin: _reductions_pb2.ReduceRequest
    max: _reductions_pb2.ExtremeRequest
    min: _reductions_pb2.ExtremeRequest
    argmax: _reductions_pb2.ExtremeRequest
    argmin: _reductions_pb2.ExtremeRequest
    any: _reductions_pb2.ReduceRequest
    all: _reductions_pb2.ReduceRequest
    var: _reductions_pb2.VarRequest
    std: _reductions_pb2.VarRequest
    logsumexp: _reductions_pb2.ReduceRequest
    log_softmax: _operators_pb2.SoftmaxRequest
    index_select: _indexing_pb2.GatherRequest
    gather: _indexing_pb2.GatherRequest
    scatter: _indexing_pb2.ScatterRequest
    scatter_add: _indexing_pb2.ScatterRequest
    index_add: _indexing_pb2.IndexAddRequest
    embedding: _indexing_pb2.EmbeddingRequest
    sort: _indexing_pb2.SortRequest
    argsort: _indexing_pb2.SortRequest
    searchsorted: _indexing_pb2.SearchsortedRequest
    cat: _layout_pb2.JoinRequest
    stack: _layout_pb2.JoinRequest
    squeeze: _layout_pb2.SqueezeRequest
    unsqueeze: _layout_pb2.UnsqueezeRequest
    flatten: _layout_pb2.FlattenRequest
    expand: _layout_pb2.ExpandRequest
    flip: _layout_pb2.FlipRequest
    tril: _layout_pb2.TriangleRequest
    triu: _layout_pb2.TriangleRequest
    pad: _layout_pb2.PadRequest
    arange: _creation_pb2.ArangeRequest
    full: _creation_pb2.FullRequest
    zeros: _creation_pb2.BlankRequest
    ones: _creation_pb2.BlankRequest
    rand: _creation_pb2.RandRequest
    randn: _creation_pb2.RandRequest
    randint: _creation_pb2.RandintRequest
    multinomial: _creation_pb2.MultinomialRequest
    linear: _layers_pb2.LinearRequest
    layer_norm: _layers_pb2.LayerNormRequest
    rms_norm: _layers_pb2.RmsNormRequest
    scaled_dot_product_attention: _layers_pb2.AttentionRequest
    conv1d: _layers_pb2.ConvRequest
    conv2d: _layers_pb2.ConvRequest
    conv3d: _layers_pb2.ConvRequest
    max_pool2d: _layers_pb2.MaxPoolRequest
    max_pool3d: _layers_pb2.MaxPoolRequest
    avg_pool2d: _layers_pb2.AvgPoolRequest
    avg_pool3d: _layers_pb2.AvgPoolRequest
    cumprod: _operators_pb2.CumsumRequest
    run: RunFunctionRequest
    size: SizeRequest
    require: RequireRequest
    sized: SizedStep
    get: _sessions_pb2.GetRequest
    put: _sessions_pb2.PutRequest
    copy_index: _sessions_pb2.CopyIndexRequest
    extend: _sessions_pb2.ExtendRequest
    accumulator: _sessions_pb2.AccumulatorRequest
    drop: _sessions_pb2.DropRequest
    truncate: _sessions_pb2.TruncateRequest
    update: _sessions_pb2.UpdateRequest
    first_index: _sessions_pb2.FirstIndexRequest
    state: _sessions_pb2.StateRequest
    table_extend: _table_steps_pb2.TableExtendRequest
    table_upsert: _table_steps_pb2.TableUpsertRequest
    table_delete: _table_steps_pb2.TableDeleteRequest
    table_get: _table_steps_pb2.TableGetRequest
    table_search: TableSearchRequest
    table_sample: _table_steps_pb2.TableSampleRequest
    table_update_priorities: _table_steps_pb2.TableUpdatePrioritiesRequest
    table_pop: _table_steps_pb2.TablePopRequest
    def __init__(self, results: _Optional[_Iterable[str]] = ..., slice_copy: _Optional[_Union[_operators_pb2.SliceCopyRequest, _Mapping]] = ..., narrow_copy: _Optional[_Union[_operators_pb2.NarrowCopyRequest, _Mapping]] = ..., select_copy: _Optional[_Union[_operators_pb2.SelectCopyRequest, _Mapping]] = ..., slice_scatter: _Optional[_Union[_operators_pb2.SliceScatterRequest, _Mapping]] = ..., index: _Optional[_Union[_operators_pb2.IndexRequest, _Mapping]] = ..., cumsum: _Optional[_Union[_operators_pb2.CumsumRequest, _Mapping]] = ..., bmm: _Optional[_Union[_operators_pb2.BmmRequest, _Mapping]] = ..., matmul: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., where: _Optional[_Union[_operators_pb2.WhereRequest, _Mapping]] = ..., add: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., sub: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., mul: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., div: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., eq: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., ne: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., lt: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., le: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., gt: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., ge: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., to: _Optional[_Union[_operators_pb2.ToRequest, _Mapping]] = ..., permute: _Optional[_Union[_operators_pb2.PermuteRequest, _Mapping]] = ..., transpose: _Optional[_Union[_operators_pb2.TransposeRequest, _Mapping]] = ..., reshape: _Optional[_Union[_operators_pb2.ReshapeRequest, _Mapping]] = ..., softmax: _Optional[_Union[_operators_pb2.SoftmaxRequest, _Mapping]] = ..., topk: _Optional[_Union[_operators_pb2.TopkRequest, _Mapping]] = ..., map: _Optional[_Union[MapRequest, _Mapping]] = ..., scan: _Optional[_Union[ScanRequest, _Mapping]] = ..., cond: _Optional[_Union[CondRequest, _Mapping]] = ..., neg: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., abs: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., sign: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., reciprocal: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., square: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., sqrt: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., rsqrt: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., exp: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., expm1: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., log: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., log1p: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., log2: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., sin: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., cos: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., tanh: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., erf: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., floor: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., ceil: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., round: _Optional[_Union[_elementwise_pb2.RoundRequest, _Mapping]] = ..., trunc: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., sigmoid: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., relu: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., gelu: _Optional[_Union[_elementwise_pb2.GeluRequest, _Mapping]] = ..., silu: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., isnan: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., isinf: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., logical_not: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., bitwise_not: _Optional[_Union[_operators_pb2.UnaryRequest, _Mapping]] = ..., pow: _Optional[_Union[_elementwise_pb2.PowRequest, _Mapping]] = ..., maximum: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., minimum: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., remainder: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., floor_divide: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., logical_and: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., logical_or: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., bitwise_and: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., bitwise_or: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., bitwise_xor: _Optional[_Union[_operators_pb2.BinaryRequest, _Mapping]] = ..., clamp: _Optional[_Union[_elementwise_pb2.ClampRequest, _Mapping]] = ..., masked_fill: _Optional[_Union[_elementwise_pb2.MaskedFillRequest, _Mapping]] = ..., sum: _Optional[_Union[_reductions_pb2.SumRequest, _Mapping]] = ..., mean: _Optional[_Union[_reductions_pb2.SumRequest, _Mapping]] = ..., prod: _Optional[_Union[_reductions_pb2.ProdRequest, _Mapping]] = ..., amax: _Optional[_Union[_reductions_pb2.ReduceRequest, _Mapping]] = ..., amin: _Optional[_Union[_reductions_pb2.ReduceRequest, _Mapping]] = ..., max: _Optional[_Union[_reductions_pb2.ExtremeRequest, _Mapping]] = ..., min: _Optional[_Union[_reductions_pb2.ExtremeRequest, _Mapping]] = ..., argmax: _Optional[_Union[_reductions_pb2.ExtremeRequest, _Mapping]] = ..., argmin: _Optional[_Union[_reductions_pb2.ExtremeRequest, _Mapping]] = ..., any: _Optional[_Union[_reductions_pb2.ReduceRequest, _Mapping]] = ..., all: _Optional[_Union[_reductions_pb2.ReduceRequest, _Mapping]] = ..., var: _Optional[_Union[_reductions_pb2.VarRequest, _Mapping]] = ..., std: _Optional[_Union[_reductions_pb2.VarRequest, _Mapping]] = ..., logsumexp: _Optional[_Union[_reductions_pb2.ReduceRequest, _Mapping]] = ..., log_softmax: _Optional[_Union[_operators_pb2.SoftmaxRequest, _Mapping]] = ..., index_select: _Optional[_Union[_indexing_pb2.GatherRequest, _Mapping]] = ..., gather: _Optional[_Union[_indexing_pb2.GatherRequest, _Mapping]] = ..., scatter: _Optional[_Union[_indexing_pb2.ScatterRequest, _Mapping]] = ..., scatter_add: _Optional[_Union[_indexing_pb2.ScatterRequest, _Mapping]] = ..., index_add: _Optional[_Union[_indexing_pb2.IndexAddRequest, _Mapping]] = ..., embedding: _Optional[_Union[_indexing_pb2.EmbeddingRequest, _Mapping]] = ..., sort: _Optional[_Union[_indexing_pb2.SortRequest, _Mapping]] = ..., argsort: _Optional[_Union[_indexing_pb2.SortRequest, _Mapping]] = ..., searchsorted: _Optional[_Union[_indexing_pb2.SearchsortedRequest, _Mapping]] = ..., cat: _Optional[_Union[_layout_pb2.JoinRequest, _Mapping]] = ..., stack: _Optional[_Union[_layout_pb2.JoinRequest, _Mapping]] = ..., squeeze: _Optional[_Union[_layout_pb2.SqueezeRequest, _Mapping]] = ..., unsqueeze: _Optional[_Union[_layout_pb2.UnsqueezeRequest, _Mapping]] = ..., flatten: _Optional[_Union[_layout_pb2.FlattenRequest, _Mapping]] = ..., expand: _Optional[_Union[_layout_pb2.ExpandRequest, _Mapping]] = ..., flip: _Optional[_Union[_layout_pb2.FlipRequest, _Mapping]] = ..., tril: _Optional[_Union[_layout_pb2.TriangleRequest, _Mapping]] = ..., triu: _Optional[_Union[_layout_pb2.TriangleRequest, _Mapping]] = ..., pad: _Optional[_Union[_layout_pb2.PadRequest, _Mapping]] = ..., arange: _Optional[_Union[_creation_pb2.ArangeRequest, _Mapping]] = ..., full: _Optional[_Union[_creation_pb2.FullRequest, _Mapping]] = ..., zeros: _Optional[_Union[_creation_pb2.BlankRequest, _Mapping]] = ..., ones: _Optional[_Union[_creation_pb2.BlankRequest, _Mapping]] = ..., rand: _Optional[_Union[_creation_pb2.RandRequest, _Mapping]] = ..., randn: _Optional[_Union[_creation_pb2.RandRequest, _Mapping]] = ..., randint: _Optional[_Union[_creation_pb2.RandintRequest, _Mapping]] = ..., multinomial: _Optional[_Union[_creation_pb2.MultinomialRequest, _Mapping]] = ..., linear: _Optional[_Union[_layers_pb2.LinearRequest, _Mapping]] = ..., layer_norm: _Optional[_Union[_layers_pb2.LayerNormRequest, _Mapping]] = ..., rms_norm: _Optional[_Union[_layers_pb2.RmsNormRequest, _Mapping]] = ..., scaled_dot_product_attention: _Optional[_Union[_layers_pb2.AttentionRequest, _Mapping]] = ..., conv1d: _Optional[_Union[_layers_pb2.ConvRequest, _Mapping]] = ..., conv2d: _Optional[_Union[_layers_pb2.ConvRequest, _Mapping]] = ..., conv3d: _Optional[_Union[_layers_pb2.ConvRequest, _Mapping]] = ..., max_pool2d: _Optional[_Union[_layers_pb2.MaxPoolRequest, _Mapping]] = ..., max_pool3d: _Optional[_Union[_layers_pb2.MaxPoolRequest, _Mapping]] = ..., avg_pool2d: _Optional[_Union[_layers_pb2.AvgPoolRequest, _Mapping]] = ..., avg_pool3d: _Optional[_Union[_layers_pb2.AvgPoolRequest, _Mapping]] = ..., cumprod: _Optional[_Union[_operators_pb2.CumsumRequest, _Mapping]] = ..., run: _Optional[_Union[RunFunctionRequest, _Mapping]] = ..., size: _Optional[_Union[SizeRequest, _Mapping]] = ..., require: _Optional[_Union[RequireRequest, _Mapping]] = ..., sized: _Optional[_Union[SizedStep, _Mapping]] = ..., get: _Optional[_Union[_sessions_pb2.GetRequest, _Mapping]] = ..., put: _Optional[_Union[_sessions_pb2.PutRequest, _Mapping]] = ..., copy_index: _Optional[_Union[_sessions_pb2.CopyIndexRequest, _Mapping]] = ..., extend: _Optional[_Union[_sessions_pb2.ExtendRequest, _Mapping]] = ..., accumulator: _Optional[_Union[_sessions_pb2.AccumulatorRequest, _Mapping]] = ..., drop: _Optional[_Union[_sessions_pb2.DropRequest, _Mapping]] = ..., truncate: _Optional[_Union[_sessions_pb2.TruncateRequest, _Mapping]] = ..., update: _Optional[_Union[_sessions_pb2.UpdateRequest, _Mapping]] = ..., first_index: _Optional[_Union[_sessions_pb2.FirstIndexRequest, _Mapping]] = ..., state: _Optional[_Union[_sessions_pb2.StateRequest, _Mapping]] = ..., table_extend: _Optional[_Union[_table_steps_pb2.TableExtendRequest, _Mapping]] = ..., table_upsert: _Optional[_Union[_table_steps_pb2.TableUpsertRequest, _Mapping]] = ..., table_delete: _Optional[_Union[_table_steps_pb2.TableDeleteRequest, _Mapping]] = ..., table_get: _Optional[_Union[_table_steps_pb2.TableGetRequest, _Mapping]] = ..., table_search: _Optional[_Union[TableSearchRequest, _Mapping]] = ..., table_sample: _Optional[_Union[_table_steps_pb2.TableSampleRequest, _Mapping]] = ..., table_update_priorities: _Optional[_Union[_table_steps_pb2.TableUpdatePrioritiesRequest, _Mapping]] = ..., table_pop: _Optional[_Union[_table_steps_pb2.TablePopRequest, _Mapping]] = ...) -> None: ...

class TableSearchRequest(_message.Message):
    __slots__ = ("table", "columns", "column", "query", "k", "metric", "where", "where_columns", "session", "incarnation", "raw")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    WHERE_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    table: str
    columns: _containers.RepeatedScalarFieldContainer[str]
    column: str
    query: _tensor_pb2.Tensor
    k: int
    metric: str
    where: Program
    where_columns: _containers.RepeatedScalarFieldContainer[str]
    session: str
    incarnation: int
    raw: bool
    def __init__(self, table: _Optional[str] = ..., columns: _Optional[_Iterable[str]] = ..., column: _Optional[str] = ..., query: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[int] = ..., metric: _Optional[str] = ..., where: _Optional[_Union[Program, _Mapping]] = ..., where_columns: _Optional[_Iterable[str]] = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., raw: bool = ...) -> None: ...

class MapRequest(_message.Message):
    __slots__ = ("body", "xs", "raw")
    BODY_FIELD_NUMBER: _ClassVar[int]
    XS_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    body: Program
    xs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    raw: bool
    def __init__(self, body: _Optional[_Union[Program, _Mapping]] = ..., xs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., raw: bool = ...) -> None: ...

class ScanRequest(_message.Message):
    __slots__ = ("body", "init", "xs", "raw")
    BODY_FIELD_NUMBER: _ClassVar[int]
    INIT_FIELD_NUMBER: _ClassVar[int]
    XS_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    body: Program
    init: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    xs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    raw: bool
    def __init__(self, body: _Optional[_Union[Program, _Mapping]] = ..., init: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., xs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., raw: bool = ...) -> None: ...

class CondRequest(_message.Message):
    __slots__ = ("pred", "true_branch", "false_branch", "operands", "raw")
    PRED_FIELD_NUMBER: _ClassVar[int]
    TRUE_BRANCH_FIELD_NUMBER: _ClassVar[int]
    FALSE_BRANCH_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    pred: _tensor_pb2.Tensor
    true_branch: Program
    false_branch: Program
    operands: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    raw: bool
    def __init__(self, pred: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., true_branch: _Optional[_Union[Program, _Mapping]] = ..., false_branch: _Optional[_Union[Program, _Mapping]] = ..., operands: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., raw: bool = ...) -> None: ...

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

class RequireRequest(_message.Message):
    __slots__ = ("condition", "message")
    CONDITION_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    condition: _tensor_pb2.Tensor
    message: str
    def __init__(self, condition: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., message: _Optional[str] = ...) -> None: ...

class Function(_message.Message):
    __slots__ = ("program", "constants")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    program: Program
    constants: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, program: _Optional[_Union[Program, _Mapping]] = ..., constants: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class SavedFunction(_message.Message):
    __slots__ = ("functions", "info")
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    functions: _containers.RepeatedCompositeFieldContainer[Function]
    info: _signature_pb2.FunctionInfo
    def __init__(self, functions: _Optional[_Iterable[_Union[Function, _Mapping]]] = ..., info: _Optional[_Union[_signature_pb2.FunctionInfo, _Mapping]] = ...) -> None: ...

class RunFunctionRequest(_message.Message):
    __slots__ = ("function", "inputs")
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    function: str
    inputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    def __init__(self, function: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("program", "function", "functions", "inputs", "keep", "holder", "release", "settled", "timeout", "arena", "spare_segments", "profile", "session", "incarnation", "request_id", "raw")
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
    SPARE_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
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
    spare_segments: _containers.RepeatedScalarFieldContainer[int]
    profile: bool
    session: str
    incarnation: int
    request_id: str
    raw: bool
    def __init__(self, program: _Optional[_Union[Program, _Mapping]] = ..., function: _Optional[str] = ..., functions: _Optional[_Iterable[_Union[Function, _Mapping]]] = ..., inputs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., keep: _Optional[_Iterable[str]] = ..., holder: _Optional[str] = ..., release: _Optional[_Iterable[str]] = ..., settled: _Optional[_Iterable[str]] = ..., timeout: _Optional[float] = ..., arena: _Optional[bytes] = ..., spare_segments: _Optional[_Iterable[int]] = ..., profile: bool = ..., session: _Optional[str] = ..., incarnation: _Optional[int] = ..., request_id: _Optional[str] = ..., raw: bool = ...) -> None: ...

class RunResponse(_message.Message):
    __slots__ = ("outputs", "kept", "proxied", "functions", "takes_briefs", "profile")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    PROXIED_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    TAKES_BRIEFS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    kept: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.TensorInfo]
    proxied: bool
    functions: _containers.RepeatedScalarFieldContainer[str]
    takes_briefs: bool
    profile: _containers.RepeatedCompositeFieldContainer[StepTime]
    def __init__(self, outputs: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., kept: _Optional[_Iterable[_Union[_tensor_pb2.TensorInfo, _Mapping]]] = ..., proxied: bool = ..., functions: _Optional[_Iterable[str]] = ..., takes_briefs: bool = ..., profile: _Optional[_Iterable[_Union[StepTime, _Mapping]]] = ...) -> None: ...

class StepTime(_message.Message):
    __slots__ = ("step", "seconds")
    STEP_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    step: str
    seconds: float
    def __init__(self, step: _Optional[str] = ..., seconds: _Optional[float] = ...) -> None: ...
