"""One seeded sample of each module in PyTorch's own `module_db`."""

import random

import pytest
import torch
from hypothesis import settings
from torch.export import Dim
from torch.utils._pytree import tree_flatten

from support.models import Module, assert_agrees, exported

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

# Most of an export's time is the same for one module as for many.
PARTS = 8
# PyTorch can't export or run the first line's samples. The rest are slow, and tested elsewhere.
LEFT_OUT = """
    GaussianNLLLoss CTCLoss FractionalMaxPool2d FractionalMaxPool3d
    Transformer TransformerEncoder LSTM GRU RNN
"""


@pytest.fixture(scope="module")
def module_db():
    """The import takes seconds, and loads a Hypothesis profile of its own."""
    from torch.testing._internal.common_modules import module_db

    settings.load_profile("seeded")
    names = {each: each.module_cls.__name__ for each in module_db}
    return [
        each for each, name in names.items() if name not in LEFT_OUT.split() and "Lazy" not in name
    ]


@pytest.mark.parametrize("part", range(PARTS))
def test_module_samples(k, module_db, part):
    modules, calls = torch.nn.ModuleList(), []
    for info in module_db[part::PARTS]:
        samples = info.module_inputs_func(info, "cpu", torch.float32, False, training=False)
        sample = random.Random(info.name).choice(list(samples))
        built, given = sample.constructor_input, sample.forward_input
        modules.append(info.module_cls(*built.args, **built.kwargs))
        calls.append((given.args, given.kwargs))
    leaves, spec = tree_flatten(calls)
    tensors = [each for each in leaves if torch.is_tensor(each)]

    def forward(model, *inputs):
        copies = (each.clone() for each in inputs)  # Some modules work in place.
        given = spec.unflatten([next(copies) if torch.is_tensor(x) else x for x in leaves])
        return [each(*args, **named) for each, (args, named) in zip(model.all, given, strict=True)]

    model = Module(forward)
    model.all = modules
    sizes = [dict.fromkeys(range(each.ndim * (part % 2)), Dim.AUTO) for each in tensors]
    outputs = k.run(exported(model, *tensors, dynamic_shapes=sizes), *tensors)
    for module, ours, theirs in zip(modules, outputs, model(*tensors), strict=True):
        print(module)
        assert_agrees(ours, theirs)
