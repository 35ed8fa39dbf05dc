"""`cond`. Both branches are lowered, and a run skips the instructions of one.

A branch that can't be lowered, such as one that takes `x[5]` of three rows, becomes an instruction
that fails. So its error reaches only the calls that take it.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelwire.dtypes import BOOL, INT64
from kernelwire.errors import Error, InvalidArgument, NotFound, show_shape
from kernelwire_server.compiler.graph import Malformed
from kernelwire_server.operators.expression import scalar
from kernelwire_server.operators.plan import Plan, Planned
from kernelwire_server.operators.sizes import ARGUMENT, current

Lower = Callable[[], Sequence[Planned]]


class _Branch(NamedTuple):
    results: Sequence[Planned]
    error: Error | None = None


def lower_cond(plan: Plan, pred: Planned, if_true: Lower, if_false: Lower) -> tuple[Planned, ...]:
    predicate, scope = _predicate(plan, pred), plan.scopes[-1]
    outer, plan.floor = plan.floor, len(plan.loops)
    scope.append(("branch", (predicate,), (1,), plan.label))
    first = _lowered(plan, if_true)
    middle = len(scope)
    scope += [("end", (), (), plan.label), ("branch", (predicate,), (0,), plan.label)]
    second = _lowered(plan, if_false)
    plan.floor = outer

    if first.error and second.error:
        raise InvalidArgument(f"both branches fail: {first.error}; and {second.error}")
    joined = _joined(plan, first.results or second.results, second.results or first.results)
    # Only now is it known where the results lie. The later copies go in first.
    for branch, end in (second, len(scope)), (first, middle):
        pairs = zip(branch.results, joined, strict=False)
        *_, label = scope[end - 1]  # A profile then names the step that is fused with its copy.
        scope[end:end] = [("copy", pair, (), label) for pair in pairs]
    scope.append(("end", (), (), plan.label))
    return joined


def _predicate(plan: Plan, pred: Planned) -> Planned:
    """A bool of rank 0 on the CPU, which is the same for all the rows that run together."""
    if any(size != 1 for size in pred.shape):
        raise InvalidArgument(f"pred is {show_shape(pred.shape)}; it must have one element")
    pred = pred._replace(shape=(), strides=())
    if pred.dtype != BOOL:
        pred = plan.copy(pred, BOOL)
    for loop in plan.loops[: pred.storage.depth]:
        loop.takes_single_rows = True
    return pred if pred.storage.device is plan.cpu else plan.copy(pred, device=plan.cpu)


def _lowered(plan: Plan, lower: Lower) -> _Branch:
    depth, start, label = len(plan.loops), len(plan.scopes[-1]), plan.label
    try:
        return _Branch(lower())
    except Malformed:
        raise
    except (InvalidArgument, NotFound) as caught:
        error = caught.in_step("")  # A copy has no traceback, which would hold the plan.
    del plan.loops[depth:], plan.scopes[depth + 1 :], plan.scopes[depth][start:]
    plan.floor, plan.label = depth, label
    _refuse(plan, error)
    return _Branch((), error)


def _refuse(plan: Plan, error: Error) -> None:
    """Other calls share this code, and must not be told this one's names or sizes."""
    if isinstance(error, NotFound):
        error = error.reworded("the session has no tensor of that name", error.step)
    similar = error.reworded(re.sub(r"\b\d+\b", "N", error.problem), error.step)
    for op, position, _ in plan.tape.steps:
        if op == ARGUMENT:
            size = plan.tape.argument(position, 0)
            plan.require(plan.size(size), current(size), current(size), lambda **_: similar)
    plan.require(scalar(plan, 0, INT64), 1, 1, lambda **_: error)


def _joined(plan: Plan, first: Sequence[Planned], second: Sequence[Planned]) -> tuple[Planned, ...]:
    """Where either branch's results go. Each lies with the one that derives from a resident."""
    if len(first) != len(second):
        raise Malformed(
            f"the true branch has {len(first)} outputs and the false branch has {len(second)}; "
            "they must have as many"
        )
    joined = []
    for at, (a, b) in enumerate(zip(first, second, strict=True)):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            raise InvalidArgument(
                f"output {at} is {a.dtype} {show_shape(a.shape)} in the true branch and "
                f"{b.dtype} {show_shape(b.shape)} in the false branch; they must have one dtype "
                "and shape"
            )
        home = a.storage if a.storage.anchored else b.storage
        joined.append(plan.allocate(home.device, a.dtype, a.shape, len(plan.loops), home.anchored))
    return tuple(joined)
