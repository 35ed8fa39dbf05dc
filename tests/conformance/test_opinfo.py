"""PyTorch's OpInfo samples and error inputs, for every operator.

A sample is left out if it has a complex number, more dimensions than NumPy takes, an argument that
our method's signature lacks, or one that `NOT_OFFERED` names. Vulkan gets a few samples of each
operator, as every new shader takes a while.
"""

import functools
import inspect
import random

import numpy as np
import pytest
import torch
from hypothesis import settings
from torch.utils._pytree import tree_leaves, tree_map

import kernelwire as kw
from kernelwire.tracing.operators import Operators
from support.tensors import COMMON, to_numpy, to_torch

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

OPERATORS = [
    name
    for name in dir(Operators)
    if not name.startswith("_") and name not in ("map", "scan", "cond", "nonzero")
]
RANDOM = ["rand", "randn", "randint", "multinomial"]
DTYPES = [getattr(torch, name) for name in COMMON]
# Relative, and absolute.
TOLERANCES = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (8e-3, 1e-5),
    torch.float32: (2e-6, 1e-5),
    torch.float64: (1e-12, 1e-12),
}
SAMPLES_PER_DTYPE = 12
SAMPLES_ON_VULKAN = 6

# Where the entries aren't just those of the operator's name, and their variants.
ENTRIES = {
    "index": ["__getitem__"],
    "select_copy": ["select"],
    "slice_copy": ["slice"],
    "rand": ["randn"],  # It has none of its own, and the same arguments.
    "pad": ["nn.functional.pad.constant"],
    "bmm": ["bmm"],
    "round": ["round", "round.decimals_3", "round.decimals_neg_3"],
    "silu": ["nn.functional.silu"],
}

NOT_OFFERED = {
    "index": lambda input, key: any(_is_mask(item) for item in tree_leaves(key)),
    "scaled_dot_product_attention": lambda dropout_p=0, **_: dropout_p != 0,
    **dict.fromkeys(("avg_pool2d", "avg_pool3d"), lambda input, **_: input.dtype == np.int64),
}
# PyTorch only lacks a kernel for these, or for them with a dilation.
ALSO_OFFERED = {
    "avg_pool3d": {torch.float16, torch.bfloat16},
    **{f"conv{n}d": {torch.uint8, torch.int8, torch.int16, torch.int32} for n in (1, 2, 3)},
}


def _is_mask(item):
    return isinstance(item, bool) or getattr(item, "dtype", None) in (bool, np.uint8)


@pytest.fixture(scope="module")
def op_db():
    """The import takes seconds, and loads a Hypothesis profile of its own."""
    from torch.testing._internal.common_methods_invocations import op_db

    settings.load_profile("seeded")
    return op_db


def entries_of(op_db, name):
    if name in ENTRIES:
        return [entry for entry in op_db if entry.full_name in ENTRIES[name]]
    return [entry for entry in op_db if entry.name.removeprefix("nn.functional.") == name]


def call_for(ops, name, sample):
    """The sample as a call of our operator, or None if it is left out."""
    args = [sample.input, *sample.args]
    options = {k: v for k, v in sample.kwargs.items() if k not in ("device", "requires_grad")}
    if name == "to":  # The rest is about devices and copying.
        args, options = [args[0], *[each for each in args if isinstance(each, torch.dtype)]], {}
    if name in ("where", "embedding"):  # OpInfo puts the argument that has a gradient first.
        args[:2] = args[1::-1]
    for leaf in tree_leaves([args, options]):
        dtype = leaf if isinstance(leaf, torch.dtype) else getattr(leaf, "dtype", None)
        if isinstance(leaf, complex) or getattr(dtype, "is_complex", False):
            return None
        if getattr(leaf, "ndim", 0) > 32:
            return None
    args, options = tree_map(
        lambda leaf: to_numpy(leaf.detach()) if torch.is_tensor(leaf) else leaf, (args, options)
    )
    try:
        named = inspect.signature(getattr(Operators, name)).bind(ops, *args, **options).arguments
    except TypeError:
        return None
    del named["self"]
    if name in NOT_OFFERED and NOT_OFFERED[name](**named):
        return None
    return functools.partial(getattr(ops, name), *args, **options)


def results_of(entry, sample):
    stable = {"stable": True} if entry.name in ("sort", "argsort") and not sample.args else {}
    results = entry(sample.input, *sample.args, **sample.kwargs | stable)
    return list(results) if isinstance(results, tuple) else [results]


def in_float64(value):
    if isinstance(value, torch.dtype):
        return torch.float64 if value.is_floating_point else value
    return value.double() if torch.is_tensor(value) and value.is_floating_point() else value


def near(name, actual, expected):
    relative, absolute = TOLERANCES[actual.dtype]
    # Scores in the hundreds go through `exp`, and terms that add up to thousands cancel.
    if name in ("scaled_dot_product_attention", "conv3d"):
        absolute *= 10
    return torch.isclose(actual.double(), expected.double(), relative, absolute, equal_nan=True)


def check_sample(name, entry, sample, call):
    try:
        expected = results_of(entry, sample)
    except (RuntimeError, IndexError):
        with pytest.raises(kw.InvalidArgument):
            call()
        return
    results = call()
    results = [to_torch(each) for each in (results if isinstance(results, tuple) else [results])]
    assert [(r.dtype, r.shape) for r in results] == [(e.dtype, e.shape) for e in expected]
    if name in RANDOM:
        return
    if name == "topk":  # PyTorch leaves the order of ties open.
        dim = call.args[2] if len(call.args) > 2 else -1
        results[1], expected[1] = sample.input.gather(dim, results[1]), expected[0]
    for at, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
        if torch.equal(actual, wanted):
            continue
        good = near(name, actual, wanted) if actual.is_floating_point() else actual == wanted
        if actual.is_floating_point() and not good.all():  # PyTorch may be the less accurate.
            good |= near(name, actual, results_of(entry, sample.transform(in_float64))[at])
        if not good.all():
            pytest.fail(f"{actual[~good][:4].tolist()} for {wanted[~good][:4].tolist()}")


def generated(entry, dtype, generator=None):
    """`entry.sample_inputs` would inspect the stack for each sample, which is slow."""
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    samples = (generator or entry.sample_inputs_func)(entry, "cpu", dtype, False)
    return [each for each in samples if not each.kwargs.pop("return_indices", False)]


def samples_of(entry, device):
    """One dtype gets the reference inputs, which add extreme values, layouts and mixed dtypes."""
    dtypes = [dtype for dtype in DTYPES if dtype in entry.supported_dtypes("cpu")]
    usual = torch.float32 if torch.float32 in dtypes else torch.int32
    if device == "vulkan":
        return thinned(generated(entry, usual), SAMPLES_ON_VULKAN)
    samples = generated(entry, usual, entry.reference_inputs_func)
    for turn, dtype in enumerate(dtypes):
        if dtype != usual:
            samples += thinned(generated(entry, dtype), SAMPLES_PER_DTYPE, turn)
    return samples


def thinned(samples, most, turn=0):
    step = len(samples) // (most + 1) + 1
    return samples[turn % step :: step]


def described(call):
    def brief(value):
        if not isinstance(value, np.ndarray):
            return value
        return f"{value.dtype}{list(value.shape)}" + (f"={value.item()}" if value.size == 1 else "")

    return str(tree_map(brief, (call.args, call.keywords)))[:200]


def report(failures):
    assert not failures, f"{len(failures)} failed:\n" + "\n".join(failures[:8])


@pytest.mark.parametrize("name", OPERATORS)
def test_samples(ops, device, op_db, name):
    ran, failures = 0, []
    for entry in entries_of(op_db, name):
        for sample in samples_of(entry, device):
            if call := call_for(ops, name, sample):
                ran += 1
                try:
                    check_sample(name, entry, sample, call)
                except (Exception, pytest.fail.Exception) as error:
                    failures.append(f"{described(call)}: {str(error)[:200]}")
    report(failures)
    assert ran


def is_refused(call):
    try:
        call()
    except kw.InvalidArgument:
        return True
    return False


def test_error_inputs(ops, op_db):
    """One test for all, since PyTorch has such inputs for only some operators."""
    tried, failures = set(), []
    for name in OPERATORS:
        for entry in entries_of(op_db, name):
            for case in entry.error_inputs_func(entry, "cpu") if entry.error_inputs_func else ():
                sample = case.sample_input
                if hasattr(entry, "supports_rhs_python_scalar") and not all(
                    map(torch.is_tensor, [sample.input, *sample.args])
                ):
                    continue  # We take a number wherever we take a tensor.
                if call := call_for(ops, name, sample):
                    tried.add(name)
                    if not is_refused(call):
                        failures.append(f"{name}{described(call)} passed, for: {case.error_regex}")
    report(failures)
    assert len(tried) >= 26


def test_dtypes_that_pytorch_refuses(k, op_db):
    tried, failures = set(), []
    for name in OPERATORS:
        for entry in entries_of(op_db, name):
            refused = set(DTYPES) - entry.supported_dtypes("cpu") - ALSO_OFFERED.get(name, set())
            for sample in (each for dtype in refused for each in generated(entry, dtype)[:3]):
                try:
                    results_of(entry, sample)
                except (RuntimeError, TypeError):
                    if call := call_for(k, name, sample):
                        tried.add(name)
                        if not is_refused(call):
                            failures.append(f"{name}{described(call)} passed")
    report(failures)
    assert len(tried) >= 43
