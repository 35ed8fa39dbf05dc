"""Each library's fastest way to run a row, into a warm output buffer where it takes one."""

import contextlib
import functools
import importlib.util
import io
import logging
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from kernel_suite.workloads import SLICING, Workload
from kernelwire.dtypes import BFLOAT16, BOOL, Array

Run = Callable[[], Any]


class Peer(NamedTuple):
    name: str
    package: str
    prepare: Callable[[Workload, list[Array], Array, int], Run | None]
    """From a row, its inputs, an output buffer and the threads: a call that returns the result,
    or None if the library has no kernel for it."""


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_array(tensor: torch.Tensor) -> Array:
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BFLOAT16)
    return tensor.numpy()


def torch_operator(row: Workload) -> Callable[..., torch.Tensor]:
    return functools.partial(getattr(torch, row.op), **row.args)


def _by_assignment(row: Workload, inputs: list[Any], out: Any) -> Run:
    """The slicing operators. In PyTorch too this beats `out=`, which copies twice."""
    window = row.window

    def copy() -> Any:
        out[...] = inputs[0][window]
        return out

    def scatter() -> Any:
        out[...] = inputs[0]
        out[window] = inputs[1]
        return out

    return scatter if row.op == "slice_scatter" else copy


def _pytorch(row: Workload, inputs: list[Array], out: Array, threads: int) -> Run:
    torch.set_num_threads(threads)
    tensors = [to_tensor(array) for array in inputs]
    if row.op in (*SLICING, "slice_scatter"):
        return _by_assignment(row, tensors, to_tensor(out))
    return functools.partial(torch_operator(row), *tensors, out=to_tensor(out))


def _numpy(row: Workload, inputs: list[Array], out: Array, threads: int) -> Run:
    if row.op == "cumsum":
        return lambda: np.cumsum(inputs[0], row.args["dim"], out=out)
    if row.op == "where":
        return lambda: np.where(*inputs)
    if row.op == "bmm":
        return lambda: np.matmul(*inputs, out=out)
    return _by_assignment(row, inputs, out)


def _onnx_nodes(row: Workload, names: list[str]) -> list[Any]:
    from onnx import TensorProto, helper, numpy_helper

    nodes = []

    def node(kind: str, *operands: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, operands, [f"value{len(nodes)}"], **attributes))
        return f"value{len(nodes) - 1}"

    def constant(value: int | list[int]) -> str:
        return node("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

    def sliced(start: int, stop: int, step: int) -> str:
        return node("Slice", names[0], *(constant([v]) for v in (start, stop, dim, step)))

    dim = row.args.get("dim", 0)
    if row.op == "cumsum":
        is_mask = row.operands[0].dtype == BOOL
        terms = node("Cast", names[0], to=TensorProto.INT64) if is_mask else names[0]
        node("CumSum", terms, constant(dim))
    elif row.op in ("where", "bmm"):
        node("Where" if row.op == "where" else "MatMul", *names)
    elif isinstance(part := row.window[-1], int):
        node("Gather", names[0], constant(part), axis=dim)
    elif row.op == "slice_scatter":
        before, after = sliced(0, part.start, 1), sliced(part.stop, row.operands[0].shape[dim], 1)
        node("Concat", before, names[1], after, axis=dim)
    else:
        sliced(part.start, part.stop, part.step)
    return nodes


def _onnx_runtime(row: Workload, inputs: list[Array], out: Array, threads: int) -> Run | None:
    import onnxruntime
    from onnx import helper
    from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

    if any(operand.layout for operand in row.operands):
        return None
    names = [f"input{i}" for i in range(len(inputs))]
    nodes = _onnx_nodes(row, names)
    arrays = dict(zip([*names, nodes[-1].output[0]], [*inputs, out], strict=True))
    types = {name: helper.np_dtype_to_tensor_dtype(a.dtype) for name, a in arrays.items()}
    *sources, result = (helper.make_tensor_value_info(n, types[n], arrays[n].shape) for n in arrays)
    graph = helper.make_graph(nodes, row.name, sources, [result])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except NoKernel:
        return None
    binding = session.io_binding()
    for name, array in arrays.items():
        bind = binding.bind_input if name in names else binding.bind_output
        bind(name, "cpu", 0, types[name], array.shape, array.ctypes.data)

    def run() -> Array:
        session.run_with_iobinding(binding)
        return out

    return run


def _executorch(row: Workload, inputs: list[Array], out: Array, threads: int) -> Run | None:
    if any(operand.layout for operand in row.operands):
        return None
    logging.disable(logging.WARNING)  # Importing and exporting are talkative.
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        from executorch import exir
        from executorch.exir.passes import MemoryPlanningPass
        from executorch.extension.pybindings import portable_lib

        class Operator(torch.nn.Module):
            def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
                return torch_operator(row)(*tensors)

        tensors = tuple(to_tensor(array) for array in inputs)
        # Planned memory makes the output warm, and unplanned inputs are read in place.
        planning = MemoryPlanningPass(alloc_graph_input=False)
        program = exir.to_edge(
            torch.export.export(Operator(), tensors),
            compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
        ).to_executorch(exir.ExecutorchBackendConfig(memory_planning_pass=planning))
    if portable_lib._threadpool_get_thread_count() != threads:
        portable_lib._unsafe_reset_threadpool(threads)
    module = portable_lib._load_for_executorch_from_buffer(program.buffer)
    # The module reads the program's buffer in place, so the call keeps the program alive.
    return lambda program=program: module.forward(tensors, clone_outputs=False)[0]


def installed() -> list[Peer]:
    peers = [
        Peer("PyTorch", "torch", _pytorch),
        Peer("NumPy", "numpy", _numpy),
        Peer("ONNX Runtime", "onnxruntime", _onnx_runtime),
        Peer("ExecuTorch", "executorch", _executorch),
    ]
    return [peer for peer in peers if importlib.util.find_spec(peer.package)]
