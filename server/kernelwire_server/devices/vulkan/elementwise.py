"""Copies, casts and chains of elementwise operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwire_server._native import Cancel
from kernelwire_server.devices.device import Expression, Node
from kernelwire_server.devices.vulkan.chain import bindable, chain_of, in_vectors
from kernelwire_server.devices.vulkan.dispatch import THREADS, Dispatcher, ceil_div
from kernelwire_server.devices.vulkan.layout import as_bits, collapsed, pieces
from kernelwire_server.devices.vulkan.memory import GpuView


def copy(gpu: Dispatcher, src: GpuView, dst: GpuView, cancel: Cancel) -> None:
    if src.dtype == dst.dtype:
        evaluate(gpu, [as_bits(src)], as_bits(dst), (), cancel)
    else:
        evaluate(gpu, [src], dst, (Node("cast", dst.dtype, 0),), cancel)


def fill(gpu: Dispatcher, dst: GpuView, value: int, cancel: Cancel) -> None:
    words = np.full(4, value, dst.dtype)
    held = gpu.scratch(dst.dtype, words.shape)
    gpu.queue.write_constant(words.tobytes(), held.storage.block.number, 0, cancel)
    copy(gpu, held.selected(0, 0).broadcast(dst.shape), dst, cancel)


def elementwise(gpu: Dispatcher, *arguments: Any) -> None:
    *sources, dst, expression, cancel = arguments
    evaluate(gpu, sources, dst, expression, cancel)


def evaluate(
    gpu: Dispatcher,
    sources: Sequence[GpuView],
    dst: GpuView,
    expression: Expression,
    cancel: Cancel,
) -> None:
    chain = chain_of(expression, tuple([view.dtype for view in sources]))
    views = collapsed([bindable(view) for view in (*sources, dst)])
    parts = list(pieces(views, gpu.reach))
    in_texels = all(part[-1].is_contiguous and part[-1].offset % 4 == 0 for part in parts)
    # A texel can only be written whole, and one dispatch can't both read and write a buffer.
    if (dst.storage.texture and not in_texels) or any(v.storage is dst.storage for v in sources):
        between = gpu.scratch(dst.dtype, dst.shape)
        evaluate(gpu, sources, between, expression, cancel)
        return copy(gpu, between, dst, cancel)
    pipeline = gpu.pipeline("elementwise.wgsl", "", f"{chain.names} > dst", views, chain.source)
    for piece in parts:
        groups = ceil_div(piece[0].size, 4 * THREADS)
        args = [in_vectors(piece[:-1])]
        gpu.dispatch(pipeline, piece, 0, args, groups, 4 * THREADS * chain.cost, cancel)
