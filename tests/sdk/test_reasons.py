"""Errors carry a reason that code can read, on every way to the server."""

import pickle
import re
import subprocess

import numpy as np
import pytest

import kernelwire as kw
from kernelwire.v1 import errors_pb2
from support.tools import ROOT, tool


def test_the_sdk_the_protos_and_the_manual_list_the_same_reasons():
    manual = (ROOT / "docs/protocol.md").read_text()
    listed = re.findall(r"^\| `([A-Z_]+)` \|", manual, re.M)
    assert list(kw.Reason) == errors_pb2.Reason.keys()[1:] == listed


def test_a_step_s_error_keeps_its_reason_and_names_the_step(s):
    s.accumulator("t", 2, "int8")
    with pytest.raises(kw.InvalidArgument) as caught:
        s.run(lambda p: (p.ones(1), p.accumulator("t", 3, "int8"))[0])
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (error.reason, error.step) == (kw.Reason.NAME_TAKEN, "step 1 (accumulator)")
        assert str(error) == f"{error.step}: {error.problem}"
        assert error.problem.startswith("name 't' is already")


def test_other_errors_have_the_general_reason(k):
    for call in lambda: k.cumsum(np.ones(2), 3), lambda: k.cumsum("text", 0):
        with pytest.raises(kw.InvalidArgument) as caught:
            call()
        assert caught.value.reason is kw.Reason.GENERAL


def test_a_unary_call_s_error_has_its_reason(k):
    with pytest.raises(kw.FailedPrecondition) as caught:
        k.session(durable=True)
    assert (caught.value.reason, caught.value.step) == (kw.Reason.NO_STATE_DIR, "")


@pytest.mark.slow
def test_grpcurl_shows_the_reason(server):
    words = [
        "-plaintext",
        "-d",
        '{"durable":true}',
        server.address,
        "kernelwire.v1.Sessions/Create",
    ]
    shown = subprocess.run([tool("grpcurl"), *words], capture_output=True, text=True).stderr
    assert "google.rpc.ErrorInfo" in shown and '"reason": "NO_STATE_DIR"' in shown
