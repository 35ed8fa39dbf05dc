from kernelwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GatherRequest(_message.Message):
    __slots__ = ("input", "dim", "index", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    index: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., index: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class ScatterRequest(_message.Message):
    __slots__ = ("input", "dim", "index", "src", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SRC_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    index: _tensor_pb2.Tensor
    src: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., index: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., src: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class IndexAddRequest(_message.Message):
    __slots__ = ("input", "dim", "index", "source", "alpha", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    index: _tensor_pb2.Tensor
    source: _tensor_pb2.Tensor
    alpha: _tensor_pb2.Tensor
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., index: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., source: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., alpha: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., raw: bool = ...) -> None: ...

class EmbeddingRequest(_message.Message):
    __slots__ = ("input", "weight", "scales", "quantized_shape", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    SCALES_FIELD_NUMBER: _ClassVar[int]
    QUANTIZED_SHAPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    weight: _tensor_pb2.Tensor
    scales: _tensor_pb2.Tensor
    quantized_shape: _containers.RepeatedScalarFieldContainer[int]
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., weight: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., scales: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., quantized_shape: _Optional[_Iterable[int]] = ..., raw: bool = ...) -> None: ...

class SortRequest(_message.Message):
    __slots__ = ("input", "dim", "descending", "raw")
    INPUT_FIELD_NUMBER: _ClassVar[int]
    DIM_FIELD_NUMBER: _ClassVar[int]
    DESCENDING_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    input: _tensor_pb2.Tensor
    dim: int
    descending: bool
    raw: bool
    def __init__(self, input: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., dim: _Optional[int] = ..., descending: bool = ..., raw: bool = ...) -> None: ...

class SearchsortedRequest(_message.Message):
    __slots__ = ("sorted_sequence", "values", "out_int32", "right", "raw")
    SORTED_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    OUT_INT32_FIELD_NUMBER: _ClassVar[int]
    RIGHT_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    sorted_sequence: _tensor_pb2.Tensor
    values: _tensor_pb2.Tensor
    out_int32: bool
    right: bool
    raw: bool
    def __init__(self, sorted_sequence: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., values: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ..., out_int32: bool = ..., right: bool = ..., raw: bool = ...) -> None: ...
