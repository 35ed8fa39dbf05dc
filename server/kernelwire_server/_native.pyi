"""The C++ runtime, kernels, thread pool and buffer pool. `native/` is the source."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from kernelwire.dtypes import Array, DType, Shape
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
    def array(self) -> Array:
        """The bytes as a writable uint8 array, which keeps the block alive and in place."""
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
    def select(
        self, condition: HostView, a: HostView, b: HostView, dst: HostView, cancel: Cancel
    ) -> None:
        """`dst = a if condition else b`, bit for bit. One shape; `condition` is bool or uint8."""
    def gemm(self, a: HostView, b: HostView, dst: HostView, cancel: Cancel) -> None:
        """`[..., m, k] @ [..., k, n]`, in one dtype and with equal batch dimensions.

        16-bit floats sum in float32 and round once; integers wrap; `k = 0` gives zeros. Not for
        bool, uint16, uint32 or uint64.
        """
    def binary(self, a: HostView, b: HostView, dst: HostView, op: str, cancel: Cancel) -> None:
        """`dst = a op b`, of one shape. Comparisons give bool, and arithmetic `a`'s dtype.

        `b` has `a`'s dtype, or is float32 in the `mul` or `div` of a 16-bit float. Those compute
        in float32 and round once. Integers wrap. `div` is for floats. On bool, `add` is OR, `mul`
        is AND and there is no `sub`. Not for uint16, uint32 or uint64.
        """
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
    ) -> None:
        """Run without the GIL, and add the results' memory to `storages`.

        If the pool refuses, `reclaim` gets the bytes and the instruction, and frees some or raises.
        """
    def call(self, engine: Engine, inputs: tuple[object, ...]) -> Array | tuple[Array, ...] | None:
        """`execute`, from arrays to arrays. None unless they are laid out as the code's inputs."""
    def __iter__(self) -> Iterator[tuple[int, dict[int, int], list[_Layout], list[int]]]:
        """Each instruction in turn, with the slots to allocate, its views and the slots to free."""
