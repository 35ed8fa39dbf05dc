"""Copies, casts and chains of elementwise operators."""

from kernelwire_server._native import Cancel
from kernelwire_server.devices.vulkan.dispatch import (
    THREADS,
    Dispatcher,
    ceil_div,
)
from kernelwire_server.devices.vulkan.layout import (
    as_bits,
    collapsed,
    is_vectors,
    pieces,
)
from kernelwire_server.devices.vulkan.memory import GpuView


def copy(gpu: Dispatcher, src: GpuView, dst: GpuView, cancel: Cancel) -> None:
    if src.storage is dst.storage:  # One dispatch can't both read and write a buffer.
        between = gpu.scratch(src.dtype, src.shape)
        copy(gpu, src, between, cancel)
        src = between
    if src.dtype == dst.dtype:
        src, dst = as_bits(src), as_bits(dst)
    _elementwise(gpu, "copy", "a > dst", [src, dst], cancel)


def select(
    gpu: Dispatcher, condition: GpuView, a: GpuView, b: GpuView, dst: GpuView, cancel: Cancel
) -> None:
    views = [as_bits(view) for view in (a, b, condition, dst)]
    _elementwise(gpu, "select", "a b condition > dst", views, cancel)


def binary(gpu: Dispatcher, a: GpuView, b: GpuView, dst: GpuView, op: str, cancel: Cancel) -> None:
    _elementwise(gpu, op, "a b > dst", [a, b, dst], cancel)


def _elementwise(
    gpu: Dispatcher, op: str, signature: str, views: list[GpuView], cancel: Cancel
) -> None:
    views = collapsed(views)
    pipeline = gpu.pipeline("elementwise.wgsl", op, signature, views)
    *sources, dst = views
    parts = list(pieces(views, gpu.reach))
    in_texels = all(part[-1].is_contiguous and part[-1].offset % 4 == 0 for part in parts)
    if dst.storage.texture and not in_texels:  # A texel can only be written whole.
        between = gpu.scratch(dst.dtype, dst.shape)
        _elementwise(gpu, op, signature, [*sources, between], cancel)
        return copy(gpu, between, dst, cancel)
    for piece in parts:
        groups = ceil_div(piece[0].size, 4 * THREADS)
        args = [all(is_vectors(view) for view in piece)]
        gpu.dispatch(pipeline, piece, 0, args, groups, 4 * THREADS * len(views), cancel)
