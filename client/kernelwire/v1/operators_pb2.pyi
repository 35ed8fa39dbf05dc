from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SliceCopyRequest(_message.Message):
    __slots__ = ("input", "dim", "start", "end", "step", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    start: int
    end: int
    step: int
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., step: _Optional[int] = ..., raw: bool = ...) -> None: ...

class NarrowCopyRequest(_message.Message):
    __slots__ = ("input", "dim", "start", "length", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    start: int
    length: int
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., start: _Optional[int] = ..., length: _Optional[int] = ..., raw: bool = ...) -> None: ...

class SelectCopyRequest(_message.Message):
    __slots__ = ("input", "dim", "index", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    index: int
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., index: _Optional[int] = ..., raw: bool = ...) -> None: ...

class SliceScatterRequest(_message.Message):
    __slots__ = ("input", "src", "dim", "start", "end", "step", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SRC_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    src: _tensor_pb2.Tensor
    dim: int
    start: int
    end: int
    step: int
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., src: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., step: _Optional[int] = ..., raw: bool = ...) -> None: ...

class IndexRequest(_message.Message):
    __slots__ = ("input", "subscripts", "tensors", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SUBSCRIPTS_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    subscripts: _containers.RepeatedCompositeFieldContainer[Subscript]
    tensors: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., subscripts: _Optional[_Iterable[_Union[Subscript, _Mapping]]] = ..., tensors: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., raw: bool = ...) -> None: ...

class Subscript(_message.Message):
    __slots__ = ("index", "slice", "new_axis", "ellipsis", "tensor")
    class Slice(_message.Message):
        __slots__ = ("start", "end", "step")
        START_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        STEP_FIELD_NUMBER: _ClassVar[int]
        start: int
        end: int
        step: int
        def __init__(self, start: _Optional[int] = ..., end: _Optional[int] = ..., step: _Optional[int] = ...) -> None: ...
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SLICE_FIELD_NUMBER: _ClassVar[int]
    NEW_AXIS_FIELD_NUMBER: _ClassVar[int]
    ELLIPSIS_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    index: int
    slice: Subscript.Slice
    new_axis: bool
    ellipsis: bool
    tensor: int
    def __init__(self, index: _Optional[int] = ..., slice: _Optional[_Union[Subscript.Slice, _Mapping]] = ..., new_axis: bool = ..., ellipsis: bool = ..., tensor: _Optional[int] = ...) -> None: ...

class CumsumRequest(_message.Message):
    __slots__ = ("input", "dim", "dtype", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    dtype: _tensor_pb2.DType
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., raw: bool = ...) -> None: ...

class BmmRequest(_message.Message):
    __slots__ = ("input", "mat2", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    MAT2_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    mat2: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., mat2: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class WhereRequest(_message.Message):
    __slots__ = ("condition", "input", "other", "raw")
    CONDITION_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    condition: _tensor_pb2.Tensor
    input: _tensor_pb2.Tensor
    other: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, condition: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., other: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class UnaryRequest(_message.Message):
    __slots__ = ("input", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class BinaryRequest(_message.Message):
    __slots__ = ("input", "other", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OTHER_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    other: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., other: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class ToRequest(_message.Message):
    __slots__ = ("input", "dtype", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dtype: _tensor_pb2.DType
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., raw: bool = ...) -> None: ...

class PermuteRequest(_message.Message):
    __slots__ = ("input", "dims", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIMS_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dims: _containers.RepeatedScalarFieldContainer[int]
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dims: _Optional[_Iterable[int]] = ..., raw: bool = ...) -> None: ...

class TransposeRequest(_message.Message):
    __slots__ = ("input", "dim0", "dim1", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM0_FIELD_NUMBER: _ClassVar[int]
    DIM1_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim0: int
    dim1: int
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim0: _Optional[int] = ..., dim1: _Optional[int] = ..., raw: bool = ...) -> None: ...

class ReshapeRequest(_message.Message):
    __slots__ = ("input", "shape", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    shape: _containers.RepeatedScalarFieldContainer[int]
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., shape: _Optional[_Iterable[int]] = ..., raw: bool = ...) -> None: ...

class SoftmaxRequest(_message.Message):
    __slots__ = ("input", "dim", "dtype", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    dtype: _tensor_pb2.DType
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., dtype: _Optional[_Union[_tensor_pb2.DType, str]] = ..., raw: bool = ...) -> None: ...

class TopkRequest(_message.Message):
    __slots__ = ("input", "k", "dim", "largest", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    LARGEST_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    k: int
    dim: int
    largest: bool
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., k: _Optional[int] = ..., dim: _Optional[int] = ..., largest: bool = ..., raw: bool = ...) -> None: ...

class TopkResponse(_message.Message):
    __slots__ = ("values", "indices")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    values: _tensor_pb2.Tensor
    indices: _tensor_pb2.Tensor
    def __init__(self, values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., indices: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...
