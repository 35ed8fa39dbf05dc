"""Turns a product with a constant matrix into a convolution of one tap, with a packed weight."""

from kernelwire.dtypes import FLOAT32
from kernelwire_server.compiler.pacing import paced
from kernelwire_server.devices.constant import Constant
from kernelwire_server.operators.plan import Instruction, Plan, Planned
from kernelwire_server.operators.sizes import known_equal
from kernelwire_server.operators.windows.packing import packed_constant, packing_of

_ONE_TAP = 1, 1, 1, 1, 0, 0
# Only `gemm` shares the depth among threads.
_DEEPEST = 1 << 15


def with_packed_products(plan: Plan, instructions: list[Instruction]) -> list[Instruction]:
    """A constant that another step reads, such as a tied embedding, is left plain."""
    constants = plan.function_constants
    if not constants:
        return instructions
    matrices = [_filters(plan, each) for each in instructions]
    plain: set[Constant | None] = set()
    for (_, views, _, _), matrix in zip(instructions, matrices, strict=True):
        read_plain = views[:1] if matrix else views  # A product reads its rows as they are.
        plain.update(constants.get(view.storage) for view in read_plain)

    rewritten = list(instructions)
    for at, matrix in paced(enumerate(matrices)):
        if matrix and constants[matrix.storage] not in plain:
            _, (rows, _, out), _, label = instructions[at]
            if weight := packed_constant(plan, matrix):
                rewritten[at] = "convolve", (_image(rows), weight, _image(out)), _ONE_TAP, label
    return rewritten


def _filters(plan: Plan, instruction: Instruction) -> Planned | None:
    """The right operand of a product that gains by packing, as the filters of a convolution."""
    primitive, views, _, _ = instruction
    if primitive != "gemm" or any(view.dtype != FLOAT32 for view in views):
        return None
    rows, matrix, _ = views
    batch = list(zip(matrix.shape[:-2], matrix.strides[:-2], strict=True))
    if not all(known_equal(size, 1) or known_equal(step, 0) for size, step in batch):
        return None
    (depth, count), (down, across) = matrix.shape[-2:], matrix.strides[-2:]
    filters = matrix._replace(shape=(1, count, 1, 1, depth), strides=(0, across, 0, 0, down))
    fits = packing_of(plan, filters) and count and 0 < depth <= _DEEPEST
    return filters if fits and known_equal(rows.strides[-1], 1) else None


def _image(matrix: Planned) -> Planned:
    return matrix.unsqueezed(0) if len(matrix.shape) == 2 else matrix
