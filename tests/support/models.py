"""Exports, and comparisons of their functions with PyTorch."""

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


def exported(model, *example, batch=False, **options):
    """A model, or a function of tensors."""
    if not isinstance(model, torch.nn.Module):
        model = Module(lambda _, *inputs, fn=model: fn(*inputs))
    if isinstance(model, Module) and "dynamic_shapes" in options:
        options["dynamic_shapes"] = (tuple(options["dynamic_shapes"]),)
    return kw.from_torch(torch.export.export(model.eval(), example, **options), batch=batch)


def assert_agrees(ours, theirs, tolerance=1e-4):
    pairs = zip(
        leaves(ours), [each for each in tree_leaves(theirs) if each is not None], strict=True
    )
    for actual, expected in pairs:
        expected = to_numpy(torch.as_tensor(expected).detach())
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
