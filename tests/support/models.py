"""Exports, and comparisons of their functions with PyTorch."""

import io

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import kernelwire as kw
from kernelwire.tracing.nesting import leaves
from support.tensors import to_numpy


class Module(torch.nn.Module):
    """`forward(module, *inputs)` as a model with these buffers."""

    def __init__(self, forward, **buffers):
        super().__init__()
        self._forward = forward
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, *inputs):
        return self._forward(self, *inputs)


def program_of(model, *example, **options):
    """The export of a model, or of a function of tensors."""
    if not isinstance(model, torch.nn.Module):
        model = Module(lambda _, *inputs, fn=model: fn(*inputs))
    if isinstance(model, Module) and "dynamic_shapes" in options:
        options["dynamic_shapes"] = (tuple(options["dynamic_shapes"]),)
    return torch.export.export(model.eval(), example, **options)


def exported(model, *example, batch=False, **options):
    return kw.from_torch(program_of(model, *example, **options), batch=batch)


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file)


def assert_agrees(ours, theirs, tolerance=1e-4):
    pairs = zip(
        leaves(ours), [each for each in tree_leaves(theirs) if each is not None], strict=True
    )
    for actual, expected in pairs:
        dtype = torch.float64 if type(expected) is float else None
        expected = to_numpy(torch.as_tensor(expected, dtype=dtype).detach())
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
