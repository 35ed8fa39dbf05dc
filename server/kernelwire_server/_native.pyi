"""The C++ state, runtime, kernels, thread pool and buffer pool. `native/` is the source."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from kernelwire.dtypes import Array, DType, Shape
from kernelwire_server.compiler.effects import Effects
from kernelwire_server.devices.cpu import Cpu
from kernelwire_server.devices.device import Accelerator, Expression
from kernelwire_server.devices.records import Receipt, TensorSpec
from kernelwire_server.devices.view import HostView, View

ISA: str
"""The instruction set in use: "baseline", "x86-64-v3" or "x86-64-v4"."""

SUPPORTED_ISAS: list[str]
"""Those that this processor can run, slowest first."""

ENTRY_BYTES: int
"""What a name or a receipt costs beside its elements, charged to the memory limit."""

MOST_REPLY_BYTES: int
"""A larger reply is never kept for a retry."""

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

class Closed(Exception):
    """The session was deleted."""

class TooManyReceipts(Exception):
    """`args` is the bytes that receipts may take, and how many the session has."""

class Cancel:
    """One call's stop flag and deadline, which parallel loops check."""

    def __init__(self, timeout: float | None = None, outer: Cancel | None = None) -> None:
        """It stops when `outer` does too."""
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
    def room(self) -> int: ...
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
    def product_scan(self, src: HostView, dst: HostView, axis: int, cancel: Cancel) -> None:
        """As `scan`, but it multiplies, and strictly in order. bool is a running AND."""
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
    def quantized_gemm(
        self, a: HostView, codes: HostView, scales: HostView, dst: HostView, cancel: Cancel
    ) -> None:
        """Float32 `[..., m, k]` times the transpose of a weight of `kernelwire.quantized`.

        Each group of `a` is first rounded to int8. Leading dimensions may only repeat the weight.
        The weight and each row of `a` are contiguous, and `k` is not 0.
        """
    def quantized_gemm_then(self, *arguments: HostView | Expression | Cancel) -> None:
        """As `gemm_then`, with `a, codes, scales` for its factors."""
    def convolve(self, *arguments: HostView | int | Cancel) -> None:
        """`(src, weight, dst, *strides, *dilations, *paddings, cancel)`, with two numbers of each.

        `src` and `dst` are float32 `[..., height, width, channels]`, and each pixel is contiguous.
        Whatever a window of `dst` reaches outside `src` is zeros. `weight` is contiguous, as
        `[groups, panels, height, width, channels, 16]`, and leading dimensions may only repeat it.
        With one group of one channel, and as many channels in `src` as in `dst`, it is depthwise.
        """
    def convolve_then(self, *arguments: HostView | Expression | int | Cancel) -> None:
        """As `gemm_then`, with `src, weight` for its factors, and the numbers after its nodes."""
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
    # Those of `native/tables/`. `journal` stands for its three views, which they fill.
    def link_keys(self, keys: HostView, index: HostView, cancel: Cancel) -> None:
        """Fill an index of zeros."""
    def find_keys(self, *arguments: Any) -> None:
        """`(keys, index, wanted, rows, tag)`. Raises `OutOfRange` for a key that is missing."""
    def insert_keys(self, *arguments: Any) -> None:
        """`(keys, given, rows, length, journal, index)`. New keys get the rows after the last."""
    def remove_keys(self, *arguments: Any) -> None:
        """`(keys, given, sources, gaps, length, journal, index)`. The rows must then move so."""
    def store_priorities(self, *arguments: Any) -> None:
        """`(keys, given, journal, priorities, first key)`. Skips the keys before the first."""
    def append_sums(self, *arguments: Any) -> None:
        """`(priorities, sums, first key, levels, key)`. Those that the rows from `key` complete."""
    def update_sums(self, *arguments: Any) -> None:
        """`(priorities, keys, journal, sums, first key, levels)`. Those above these keys."""
    def draw(self, *arguments: Any) -> None:
        """`(priorities, sums, episodes, shares, probabilities, places, first key, levels, length,
        by priority, tag for no window, tag for no priority)`. A share, from 0 to 1, picks one."""
    def nearest(self, *arguments: Any) -> None:
        """`(column, mask, queries, found, scores, places, metric)`. An empty mask rejects none."""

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
        constants: dict[int, Buffer | Array | bytes],
        size_slots: dict[int, int],
        effects: Effects,
        accelerator: Accelerator | None,
    ) -> None: ...
    @property
    def nbytes(self) -> int:
        """About what it takes, without the constants."""
    def job(self, arguments: Sequence[int]) -> Job | None:
        """None if the tape's guards don't hold for these arguments."""

_Layout: TypeAlias = tuple[int, DType, Shape, Shape, int]

class Job:
    """Code with its sizes worked out. It holds no tensor, and may run any number of times."""

    def call(self, engine: Engine, inputs: tuple[object, ...]) -> Array | tuple[Array, ...] | None:
        """Run it from arrays to arrays. None unless they are laid out as the code's inputs."""
    def __iter__(self) -> Cursor: ...

class Cursor:
    """Walks a job's instructions, through its loops and branches."""

    def __iter__(self) -> Cursor: ...
    def __next__(self) -> tuple[int, dict[int, int], list[_Layout], list[int], list[int]]:
        """A position, the slots to allocate, the views, the options and the slots to free."""
    def decide(self, predicate: bool) -> None:
        """It stays at a branch until it is told the value of that instruction's view."""

class CpuDevice:
    """The CPU as a transaction sees it. When the pool refuses, it calls `policy.reclaim`."""

    def __init__(self, engine: Engine, policy: Cpu) -> None: ...
    @property
    def batched_calls(self) -> int:
        """Those that have shared a product with another."""

class Tensor:
    """One version of a named tensor, or a result. It keeps its memory, but not its values."""

    @property
    def spec(self) -> TensorSpec: ...
    @property
    def strides(self) -> Shape | None:
        """A result's. A named tensor has none, since it is contiguous."""
    @property
    def identity(self) -> int:
        """Differs between a tensor and a later one with the same name."""
    @property
    def truncations(self) -> int: ...
    @property
    def cuts(self) -> list[tuple[int, int]]:
        """The number and index of each truncation that no later one went below."""
    def rewound(self, index: int, truncations: int, /) -> int:
        """Where a follower at `index` goes on, if it has seen only so many truncations."""
    @property
    def is_loaded(self) -> bool: ...
    @property
    def is_charged(self) -> bool:
        """For its name."""
    @property
    def buffer(self) -> Buffer | None:
        """Its block, if it is in the CPU's memory. For counting only."""

class Pinned:
    """While this exists, or on the CPU its view does, the tensor's values stay as they are."""

    @property
    def tensor(self) -> Tensor: ...
    @property
    def view(self) -> View[Any]:
        """Only if it is loaded."""

class ReceiptLedger:
    """What the receipts of all sessions take of this memory limit."""

    def __init__(self, memory_limit: int, /) -> None: ...
    def take_retired(self) -> list[tuple[int, str, bool, bool, float]]:
        """The durable receipts that have gone since the last call, or have lost their replies.

        Each has its session's key, its id, whether all of it went, whether it had outputs, and
        when it was written.
        """

class SessionState:
    """A session's named tensors, results and receipts, as of its last commit. Nothing here waits.

    `tensors` and `receipts` count what its owner holds. A durable one has its key in the store.
    """

    def __init__(
        self,
        cpu: CpuDevice,
        ledger: ReceiptLedger,
        tensors: BufferPool,
        receipts: BufferPool,
        first_identity: int = 0,
        stored_as: int = 0,
        page_bytes: int = 0,
    ) -> None: ...
    def find(self, name: str, /) -> Tensor | None:
        """A named tensor."""
    def lacks(self, names: Sequence[str], /) -> bool:
        """Whether any of these is no named tensor."""
    def tensors(self, after: str = "", count: int | None = None) -> list[Tensor]:
        """By name."""
    @property
    def tensor_count(self) -> int: ...
    @property
    def tensor_bytes(self) -> int: ...
    @property
    def last_shortcut(self) -> float:
        """When a `Shortcut` last used it, by `time.monotonic`."""
    @property
    def has_writer(self) -> bool: ...
    def add_result(self, result: Tensor, /) -> None: ...
    def remove_result(self, name: str, /) -> None: ...
    def add_stored(self, spec: TensorSpec, identity: int, cuts: list[tuple[int, int]], /) -> None:
        """A named tensor that is only on the disk."""
    def receipts(self) -> list[Receipt]: ...
    def add_receipt(self, receipt: Receipt, /) -> None: ...
    def forget_receipts(self, request_ids: Sequence[str], /) -> None: ...
    def forget_replies(self, request_ids: Sequence[str], /) -> None: ...
    def forget_receipts_before(self, moment: float, /) -> None:
        """By `time.monotonic`."""
    def can_unload(self, name: str, /) -> bool:
        """Whether nothing else holds the tensor's memory, so that unloading would free it."""
    def unload(self, name: str, /) -> bool: ...
    def tidy_if_idle(self) -> None:
        """Give back the rows that were still being read at their commit."""
    def close(self) -> None: ...

class Transaction:
    """Calls that a session applies together. `native/state/transaction.h` has the rules.

    For each call: `bind`, `start`, `run`, `remember`. Then `publish`, and always `close`, which
    undoes what was not published. Waits let go of the GIL, and raise Stopped.
    """

    def __init__(self, state: SessionState, writes: bool, cancel: Cancel) -> None: ...
    def close(self) -> None: ...
    def bind(self, names: Sequence[str], /) -> bytes:
        """Gives their layouts, which are equal if one executable may serve both."""
    def bound(self) -> list[Tensor | None]: ...
    def load(self, place: int, storage: object, accelerator: object, /) -> None:
        """Give a bound tensor what a writer has read from the disk."""
    def pin(self, place: int, /) -> Pinned: ...
    def earlier(self, request_id: str, needs_room: bool, /) -> Receipt | None:
        """An earlier write's. Otherwise it may raise TooManyReceipts."""
    def has_tensor(self, name: str, /) -> bool: ...
    def tensor_count(self) -> int: ...
    def start(self, code: Code, arguments: Sequence[int], inputs: list[Any]) -> bool:
        """Says whether the guards hold, for the bound tensors' sizes followed by `arguments`."""
    def job(self) -> Job: ...
    def layouts(self) -> list[View[None]]:
        """Of the outputs."""
    def size_in(self, slot: int, /) -> int: ...
    def output_bytes(self) -> int: ...
    def growth(self) -> int:
        """What the call adds to the size of the named tensors. It may be negative."""
    def unloaded(self) -> list[int]:
        """The places of the bound tensors that the call needs, and that are only on the disk."""
    def bytes_needed(self) -> int:
        """The most CPU memory that the call takes at once."""
    def fits(self) -> bool:
        """Whether so much is free."""
    def culprit(self) -> tuple[int, int]:
        """The write, or else the instruction, that failed or that needs most. Otherwise -1."""
    def free_forgotten_rows(self, cancel: Cancel, /) -> None:
        """Wait for those who still read what the call's rings have forgotten, and free that."""
    def give(self, slot: int, storage: Buffer | Array | bytes, /) -> None: ...
    def aim(self, output: int, storage: Array, /) -> None:
        """The output is to end up there."""
    def allow(self, batching: int, /) -> None:
        """Let the call share its products with others, as that `Batching` says."""
    def batch_size(self) -> int:
        """After its run: the most calls that shared one of its products, itself included."""
    def run(
        self,
        cancel: Cancel,
        keep: Sequence[str],
        walk: Callable[[Job, dict[int, Any], dict[int, int]], None] | None,
        seconds: list[float] | None,
        /,
    ) -> list[Any]:
        """The outputs as views or, with names to `keep` them under, as Tensors.

        `walk` runs the code on an accelerator. On the CPU, `seconds` gets each instruction's time.
        """
    def remember(self, request_id: str, fingerprint: int, charge: int, cancel: Cancel, /) -> None:
        """Add the call's receipt."""
    def changes(self) -> list[tuple[str, Pinned | None, bool, list[tuple[int, int]], list[int]]]:
        """What the store must write, as `Change` in `native/state/transaction.h`."""
    def receipts(self) -> list[Receipt]: ...
    def publish(self) -> None: ...

class Shortcut:
    """Repeats a prepared call for so many seconds. `prepared/shortcuts.py` has the recipe."""

    def __init__(
        self, state: SessionState, code: Code, recipe: object, seconds: float, /
    ) -> None: ...
    def answer(self, message: bytes, cancel: Cancel, /) -> bytes | None:
        """The reply to an ExchangeRequest. None if it must go to the driver."""
