"""The C++ runtime, kernels, thread pool and buffer pool. `native/` is the source."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from kernelwire.dtypes import Array, DType, Shape
from kernelwire_server.devices.device import Expression
from kernelwire_server.devices.view import HostView, View

ISA: str
"""The instruction set in use: "baseline", "x86-64-v3" or "x86-64-v4"."""

SUPPORTED_ISAS: list[str]
"""Those that this processor can run, slowest first."""

def usable_cpus() -> int:
    """The CPUs that affinity and the cgroup quota leave to this process."""

def usable_memory() -> int:
    """The machine's bytes, or the lowest limit of this process's cgroup and its ancestors."""

def sealed_memory(nbytes: int) -> int:
    """The descriptor of a new memfd that can't be resized, or OSError. Not every Python has one."""

class OverBudget(MemoryError):
    """The pool's limit, or the system, refused. `args` is `(requested_bytes,)`."""

class OutOfRange(ValueError):
    """`Engine.require` failed. `args` is `(tag, value, low, high)`."""

class Stopped(Exception):
    """A kernel saw its `Cancel` and left its destination unfinished."""

class Cancel:
    """One call's stop flag and deadline, which parallel loops check."""

    def __init__(self, timeout: float | None = None) -> None: ...
    def cancel(self) -> None: ...
    @property
    def stopped(self) -> bool:
        """Cancelled, or past the deadline."""
    @property
    def remaining(self) -> float | None:
        """Seconds to the deadline, 0 after it, None without one."""

class Reservation:
    """Bytes charged to a pool for memory held elsewhere, until this object goes."""

class Buffer:
    """A block from a pool, 64-byte aligned. It goes back when its last reference goes."""

    @property
    def nbytes(self) -> int: ...
    @property
    def capacity(self) -> int:
        """What the pool is charged for it."""
    def array(self) -> Array:
        """The bytes as a writable uint8 array, which keeps the block alive and in place."""
    def tobytes(self) -> bytes: ...
    def resize(self, nbytes: int) -> bool:
        """Keep the first bytes and read as zeros after them, in amortised constant time.

        Large blocks grow by remapping pages, without a copy. Returns False, with nothing changed,
        if the block would have to move while an `array()` or a kernel uses it. Shrinking never
        fails.
        """

class BufferPool:
    """Keeps `in_use + pooled` within `limit`, dropping pooled blocks before it refuses."""

    def __init__(self, limit: int) -> None: ...
    def allocate(self, nbytes: int) -> Buffer: ...
    def reserve(self, nbytes: int) -> Reservation: ...
    def trim(self, idle_seconds: float = 0) -> None:
        """Give the blocks that have been pooled this long back to the system."""
    @property
    def limit(self) -> int: ...
    @property
    def in_use(self) -> int: ...
    @property
    def pooled(self) -> int: ...

class Engine:
    """The primitives on one thread pool. Any number of threads may call them, without the GIL.

    A view's storage is a `Buffer` or a NumPy array of any dtype and layout, in which case offset 0
    is the array's first element. Views have up to 32 dimensions, may be empty or unaligned, and a
    source's strides may be zero or negative. A view outside its storage is a ValueError. Any
    non-zero byte is a true bool. Results depend neither on the thread count nor on the sizes of
    the dimensions before `axis` (for `gemm`, the batch dimensions).
    """

    def __init__(self, threads: int, pool: BufferPool, cache_bytes: int | None = None) -> None:
        """`cache_bytes` stands in for the size of the last-level cache."""
    @property
    def threads(self) -> int: ...
    def copy(self, src: HostView, dst: HostView, cancel: Cancel) -> None:
        """`dst = src`, of one shape: bit for bit in one dtype, else cast as PyTorch does."""
    def scan(self, src: HostView, dst: HostView, axis: int, cancel: Cancel) -> None:
        """Running sums of `src` cast to `dst`'s dtype.

        float32 sums in float64 and 16-bit floats in float32; integers wrap; bool is a running OR.
        """
    def elementwise(self, *arguments: HostView | Expression | Cancel) -> None:
        """`(*sources, dst, expression, cancel)`: 1 to 12 sources of `dst`'s shape, and 32 nodes.

        `cast` and `where` take any dtype; no other op takes uint16, uint32 or uint64. The names
        are PyTorch's, and `native/core/expression.cpp` has each one's dtypes. Operands have one
        dtype, but `b` may be float32 in the `mul` or `div` of a 16-bit float, and is in its
        `pow_scalar`. There `b` is the same throughout. 16-bit floats compute in float32 and round
        once. Integers wrap, and dividing one by 0 gives 0. On bool, `add` is OR and `mul` is AND.
        `random` is Threefry-2x32-20 of the key `a` and the counter `b`, on the CPU only.
        """
    def reduce(self, *arguments: HostView | Expression | str | int | Cancel) -> None:
        """`(*sources, dst, expression, op, count, cancel)`: folds the last `count` dimensions.

        `sum`, `prod` and `deviations` (the sum of squared deviations from the mean) give the
        values' dtype, or float32 for 16-bit floats. `max` and `min` keep it; `argmax` and `argmin`
        give the first such position as an int64. In those four NaN wins, and a line can't be empty.
        `deviations` may also give float64 for any float, with float64's range.
        """
    def normalize(
        self,
        src: HostView,
        weight: HostView,
        bias: HostView,
        eps: HostView,
        dst: HostView,
        count: int,
        centred: bool,
        cancel: Cancel,
    ) -> None:
        """`layer_norm` if `centred`, else `rms_norm` plus `bias`, of the last `count` dimensions.

        The views have one shape, and `eps` is the same throughout. It computes in float32, and
        gives a row to one thread.
        """
    def gemm(self, a: HostView, b: HostView, dst: HostView, cancel: Cancel) -> None:
        """`[..., m, k] @ [..., k, n]` with equal batch dimensions, each cast to `dst`'s dtype.

        16-bit floats sum in float32 and round once; integers wrap; `k = 0` gives zeros. `dst` is
        not bool, uint16, uint32 or uint64.
        """
    def gemm_then(self, *arguments: HostView | Expression | Cancel) -> None:
        """`(a, b, *sources, dst, expression, cancel)`: `gemm`, and then `elementwise` in place.

        The expression's first source is the product, and the others follow. `k` is not 0.
        """
    def regrouping_gemm(self, a: HostView, b: HostView, dst: HostView, cancel: Cancel) -> None:
        """The same, but products that share an operand become one, which reads it once.

        So here the batch dimensions do change the order of the sums.
        """
    def attention(
        self,
        q: HostView,
        k: HostView,
        v: HostView,
        mask: HostView,
        scale: HostView,
        dst: HostView,
        causal: bool,
        cancel: Cancel,
    ) -> None:
        """`softmax(q @ k.mT * scale + mask) @ v`, in one float dtype, with equal batch dimensions.

        A bool `mask` is true where a query attends. `scale` has the batch's shape, and is float32,
        or float64 for float64. A query with nothing to attend to gives zeros.
        """
    def gather(
        self, src: HostView, index: HostView, dst: HostView, axis: int, cancel: Cancel
    ) -> None:
        """`torch.gather`. A negative index counts from the end, and one out of range is clamped."""
    def scatter(
        self, index: HostView, src: HostView, dst: HostView, axis: int, adds: bool, cancel: Cancel
    ) -> None:
        """The reverse, in place and in the order of `index`. With `adds` it sums."""
    def softmax(self, src: HostView, dst: HostView, axis: int, cancel: Cancel) -> None:
        """Softmax in one float dtype, with PyTorch's NaN and infinity results."""
    def topk(
        self,
        src: HostView,
        values: HostView,
        indices: HostView,
        axis: int,
        largest: bool,
        cancel: Cancel,
    ) -> None:
        """The `values.shape[axis]` best, sorted, with int64 indices.

        NaN is the largest value, and ties (0.0 and -0.0 too) go to the lowest index. Not for bool,
        uint16, uint32 or uint64.
        """
    def sort(
        self,
        src: HostView,
        values: HostView,
        indices: HostView,
        axis: int,
        descending: bool,
        cancel: Cancel,
    ) -> None:
        """Stable, and otherwise as `topk` of the whole line. For any dtype."""
    def search(
        self, sorted: HostView, values: HostView, dst: HostView, right: bool, cancel: Cancel
    ) -> None:
        """`torch.searchsorted` along the last dimension, with equal leading ones."""
    def require(self, values: HostView, low: int, high: int, tag: int, cancel: Cancel) -> None:
        """Raise `OutOfRange` unless these integers or bools are all from `low` to `high`."""

class Code:
    """A compiled program's instructions, which any number of threads may run at once.

    A size is an int, or an object whose `number` is that of a step of `tape`. A view's storage is
    an object whose `number` is that of a slot. `native/runtime/code.h` describes the parts. Any
    that don't fit together are a ValueError, here or when they are reached.
    """

    def __init__(
        self,
        tape: list[tuple[int, Any, Any]],
        slots: list[tuple[int, int, int]],
        instructions: list[tuple[str, tuple[View[Any], ...], tuple[Any, ...], str]],
        inputs: list[View[Any]],
        results: list[View[Any]],
        exports: list[int],
        constants: dict[int, Buffer | Array],
    ) -> None: ...
    @property
    def nbytes(self) -> int:
        """About what it takes, without the constants."""
    def job(self, arguments: Sequence[int]) -> Job | None:
        """None if the tape's guards don't hold for these arguments."""

_Layout: TypeAlias = tuple[int, DType, Shape, Shape, int]

class Job:
    """Code with its sizes worked out. It holds no tensor, and may run any number of times."""

    def exports(self) -> list[int]: ...
    def results(self) -> list[_Layout]:
        """The fields of a view each, with its slot's number as the storage."""
    def peak(self, storages: dict[int, Any]) -> tuple[int, int]:
        """The most that a run with these allocates at once, and the instruction that does."""
    def execute(
        self,
        engine: Engine,
        storages: dict[int, Any],
        cancel: Cancel,
        reclaim: Callable[[int, int], None],
        timed: bool = False,
    ) -> list[float]:
        """Run without the GIL, and add the results' memory to `storages`.

        If the pool refuses, `reclaim` gets the bytes and the instruction, and frees some or raises.
        If it is `timed`, this gives the seconds of each instruction.
        """
    def call(self, engine: Engine, inputs: tuple[object, ...]) -> Array | tuple[Array, ...] | None:
        """`execute`, from arrays to arrays. None unless they are laid out as the code's inputs."""
    def __iter__(self) -> Iterator[tuple[int, dict[int, int], list[_Layout], list[int], list[int]]]:
        """Each instruction: the slots to allocate, its views, its options and the slots to free."""
