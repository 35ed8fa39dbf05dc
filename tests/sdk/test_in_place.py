"""What would change a tensor in place in PyTorch is never lost without a word."""

import asyncio
import re

import numpy as np
import pytest

import kernelwire as kw

SYMBOLS = ["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^"]
X = np.array([[6, 7], [8, 9]])
# Each statement, and the value that its refusal offers in its place.
CHANGES = {f"t {symbol}= 2": f"t {symbol} x" for symbol in [*SYMBOLS, "<<", ">>"]} | {
    "s['n'] += 1": "t + x",
    "t[0] = 1": "t.slice_scatter(x, ...)",
    "t[:, 1] += 1": "t.slice_scatter(x, ...)",
    "t.add_(1)": "t.add(...)",
    "t.clamp_(min=7)": "t.clamp(...)",
    "t.zero_()": "x",
}


def assert_refused(s, t, put):
    for statement, value in CHANGES.items():
        if isinstance(s, kw.aio.Session) and statement == "t[:, 1] += 1":
            continue  # Python itself refuses to add to a coroutine.
        both = re.escape(f"`{put}({value}, 'n')`") + ".*" + re.escape(f"`t = {value}`")
        with pytest.raises(kw.InvalidArgument, match=both):
            exec(statement, {"s": s, "t": t})
    with pytest.raises(kw.InvalidArgument, match="with put"):
        s["n"] = 1


def test_a_named_tensor_refuses(s):
    assert_refused(s, s.put(X, "n"), "s.put")
    assert s["n"].numpy().tolist() == X.tolist()


def test_a_named_tensor_refuses_in_a_program(s):
    s.put(X, "n")
    s.run(lambda p: assert_refused(p, p["n"], "p.put"))


def test_a_named_tensor_refuses_with_asyncio(server):
    async def main():
        async with kw.aio.connect(server.address) as k, k.session() as s:
            assert_refused(s, await s.put(X, "n"), "s.put")
            t = await s.put(X)
            t += 1
            return await (await t).numpy()

    assert asyncio.run(main()).tolist() == (X + 1).tolist()


@pytest.mark.parametrize("symbol", SYMBOLS)
def test_a_result_is_rebound(s, symbol):
    def rebound(t):
        exec(f"t {symbol}= x", names := {"t": t, "x": X // 4})
        return names["t"]

    result, expected = s.put(X), eval(f"x {symbol} (x // 4)", {"x": X})
    assert rebound(result).numpy().tolist() == expected.tolist()
    assert s.run(lambda p, t: rebound(t), result).tolist() == expected.tolist()
    assert result.numpy().tolist() == X.tolist()


def test_a_result_has_no_other_way_to_change(s):
    t = s.put(X)
    for statement in "t[0] = 1", "t.add_(1)":
        with pytest.raises(kw.InvalidArgument, match="can't change a result; write `t = t"):
            exec(statement, {"t": t})
    with pytest.raises(AttributeError, match="no attribute 'unheard_of'"):
        t.unheard_of()
