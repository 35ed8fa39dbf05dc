"""A served model gets a new file, and sessions still hold the state of the old one."""

import contextlib
import functools

import grpc
import numpy as np
import pytest
import torch

import kernelwire as kw
from kernelwire.v1.kernels_pb2_grpc import KernelsStub
from kernelwire.v1.program_pb2 import RunRequest
from kernelwire.v1.signature_pb2 import ListFunctionsRequest
from kernelwire_server import serve
from support.models import Module, exported
from support.stubs import raw, refused

pytestmark = pytest.mark.slow

X = np.ones(1, np.float32)
EARLIER = "earlier version of 'total'.*reset\\('total'\\)"


@functools.cache
def total(scale, buffer="sum"):
    model = Module(lambda m, x: getattr(m, buffer).add_(x) * scale, **{buffer: torch.zeros(1)})
    return exported(model, torch.ones(1))


@pytest.fixture
def serving(tmp_path):
    """Gives one client, while a server at its address has these files."""
    options = {"state_dir": tmp_path / "state", "functions": tmp_path / "functions"}

    @contextlib.contextmanager
    def serving(**functions):
        for name, function in functions.items():
            function.save(tmp_path / f"functions/{name}.safetensors")
        with serve(address, **options):
            yield k

    with kw.connect(address := f"unix:{tmp_path}/socket", timeout=60) as k:
        yield serving


@pytest.mark.parametrize("buffer", ["sum", "renamed"])
def test_the_session_is_refused_until_it_is_reset(serving, buffer):
    wrapper = kw.function(lambda p, x: p.run("total", x) + 0)
    with serving(total=total(1)) as k:
        sessions = [k.session(id, durable=True) for id in "ab"]
        assert [s.run(wrapper, X).item() for s in sessions * 2] == [1, 1, 2, 2]
        sessions[0].run(total(1), X)  # A client's own copy leaves the state the served model's.
    with serving(total=total(10, buffer), previous=total(1)) as k:
        assert k.session().run(wrapper, X) == 10
        for s, model in zip(sessions, ["total", wrapper], strict=True):
            held = s.names()
            for call in "total", wrapper, lambda p, x: p.run("total", x):
                with pytest.raises(kw.FailedPrecondition, match=EARLIER):
                    s.run(call, X)
            assert s.names() == held
            s.reset(model)
            assert s.names() == []
            assert [s.run("total", X).item() for _ in range(2)] == [10, 20]


def test_other_models_with_the_same_buffers_are_left_alone(serving):
    with serving(total=total(1), other=total(2)) as k:
        s = k.session("s", durable=True)
        assert [s.run(model, X).item() for model in (total(3), "other")] == [3, 2]
    with serving(other=total(4)):
        s.reset("total")
        assert [s.run(model, X).item() for model in ("total", total(3))] == [1, 6]
        with pytest.raises(kw.FailedPrecondition, match="earlier version of 'other'"):
            s.run("other", X)
    with serving(other=total(2)):
        assert s.run("other", X) == 4


def test_a_dump_remembers_whose_state_it_has(serving, tmp_path):
    with serving(total=total(1)) as k:
        k.session("s").run("total", X)
        k.dump("s", tmp_path / "dump")
    with serving(total=total(10, "renamed")) as k:
        k.restore("s", tmp_path / "dump")
        with pytest.raises(kw.FailedPrecondition, match=EARLIER):
            k.attach("s").run("total", X)


def test_state_from_before_it_was_marked_is_known_by_its_name(serving):
    with serving(total=total(10), other=total(2)) as k:
        for scale in 1, 2, 10:
            k.restore(str(scale), {total(scale).state[0]: X * 5})
        assert [k.attach(id).run("total", X).item() for id in ("2", "10")] == [10, 60]
        with pytest.raises(kw.FailedPrecondition, match=EARLIER):
            k.attach("1").run("total", X)
        k.attach("1").reset("total")
        assert k.attach("1").names() == []


def test_unmarked_state_that_may_be_another_model_s_is_never_dropped(serving):
    with serving(total=total(1)) as k:
        k.restore("beside", {total(scale).state[0]: X * 5 for scale in (1, 3)})
        k.attach("beside").reset("total")
        assert k.attach("beside").run(total(3), X) == 18

        k.restore("alike", {"model-0123/sum": X, "model-0123/count": X})
        (s := k.attach("alike")).reset("total")
        with pytest.raises(kw.FailedPrecondition, match="'model-0123/', which may be the state"):
            s.run("total", X)
        assert len(s.names()) == 2


def test_a_file_under_two_names_and_a_version_without_buffers(serving):
    with serving(total=total(1), twin=total(1)) as k:
        s = k.session("s", durable=True)
        assert [s.run(name, X).item() for name in ("total", "twin", "total", "twin")] == [
            1,
            2,
            3,
            4,
        ]
    with serving(total=total(10)), pytest.raises(kw.FailedPrecondition, match=EARLIER):
        s.run("total", X)
    with serving(total=kw.function(lambda p, x: x)):
        s.reset("total")
        assert s.names() == []


def test_a_pinned_name_and_a_file_that_uses_it_take_new_weights(serving):
    wrapper = kw.function(lambda p, x: p.run("total", x) + 0)
    with serving(total=total(1)) as k, grpc.insecure_channel(k._target.address) as channel:
        (listed,) = KernelsStub(channel).ListFunctions(ListFunctionsRequest()).functions
        k.session("old", durable=True).run(wrapper, X)
    with (
        serving(total=total(10), outer=wrapper),
        grpc.insecure_channel(k._target.address) as channel,
    ):
        outer, inner = KernelsStub(channel).ListFunctions(ListFunctionsRequest()).functions
        assert (inner.pinned_name, outer.state) == (listed.pinned_name, total(10).state)
        assert k.session().run("outer", X) == 10
        with refused("FAILED_PRECONDITION", "earlier version"):
            request = RunRequest(function=listed.pinned_name, inputs=[raw(X)], session="old")
            KernelsStub(channel).Run(request)
        k.attach("old").reset("outer")
        assert k.attach("old").names() == []
