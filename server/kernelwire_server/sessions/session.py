"""A live session: its native state, and what Python keeps beside that."""

import contextlib
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kernelwire.errors import (
    Error,
    InvalidArgument,
    NotFound,
    Reason,
    ResourceExhausted,
    Unavailable,
    show_bytes,
    show_name,
)
from kernelwire_server._native import (
    ENTRY_BYTES,
    Cancel,
    Closed,
    Pinned,
    ReceiptLedger,
    Reservation,
    SessionState,
    Stopped,
    Tensor,
    TooManyReceipts,
    Transaction,
)
from kernelwire_server.compiler.compiler import Compiler
from kernelwire_server.compiler.graph import Graph
from kernelwire_server.devices.device import stopped_error
from kernelwire_server.devices.records import TensorSpec
from kernelwire_server.limits import Limits
from kernelwire_server.sessions.accounts import Account
from kernelwire_server.sessions.batcher import Batcher
from kernelwire_server.sessions.call import Call
from kernelwire_server.sessions.followers import Followers
from kernelwire_server.sessions.results import Results
from kernelwire_server.sessions.store.rows import PAGE_BYTES, SessionSpec
from kernelwire_server.sessions.store.store import Store
from kernelwire_server.sessions.store.unloader import Unloader
from kernelwire_server.sessions.waiters import Waiters

NATIVE_ERRORS = (Stopped, Closed, TooManyReceipts)


class Commons(NamedTuple):
    """What the sessions of a server share."""

    compiler: Compiler
    limits: Limits
    store: Store | None
    ledger: ReceiptLedger
    unloader: Unloader


class LiveSession:
    def __init__(self, spec: SessionSpec, commons: Commons, account: Account) -> None:
        self.spec = spec
        self.compiler = commons.compiler
        self.devices = commons.compiler.devices
        self.account = account
        self.store = commons.store if spec.durable else None
        self.state = SessionState(
            self.devices.cpu.native,
            commons.ledger,
            account.pools["tensors"],
            account.pools["receipts"],
            first_identity=secrets.randbits(62),
            stored_as=spec.incarnation if self.store else 0,
            page_bytes=PAGE_BYTES,
        )
        self.results = Results(spec.id, self.state)
        self.followers = Followers()
        self.waiters = Waiters(self.state, self.followers)
        self.durable_writers: Batcher[Call] | None = None
        self.served: dict[str, Graph] = {}
        """The version of each served function that it has begun with."""
        self.sequences: set[str] | None = None
        """If one of Triton's sequences made it, the models whose sequences are open in it."""
        self.closed = False
        self.is_leaving = False
        """It is about to be on another server, or is there now."""
        self.calls = 0
        """Those in progress, which keep it from expiring. `Sessions` counts them."""
        self.calls_begun = 0
        self.last_used = time.monotonic()
        self._limits = commons.limits
        self._unloader = commons.unloader
        self._noting = threading.RLock()

    def idle_seconds(self, now: float) -> float:
        return 0 if self.calls else max(now - max(self.last_used, self.state.last_shortcut), 0)

    def expired(self, now: float) -> bool:
        ttl = self.spec.ttl
        return ttl is not None and now - self.last_used > ttl and self.idle_seconds(now) > ttl

    def check_open(self) -> None:
        if self.closed:
            raise self.absence()

    def absence(self) -> Error:
        return (moved_session if self.is_leaving else missing_session)(self.spec.id)

    def check_options(self, ttl: float | None, durable: bool | None) -> None:
        """Those that a caller who joins it has asked for."""
        spec = self.spec
        for option, asked, actual in (("ttl", ttl, spec.ttl), ("durable", durable, spec.durable)):
            if asked is not None and asked != actual:
                raise InvalidArgument(
                    f"{option} is {asked}, and session {show_name(spec.id)} exists with "
                    f"{option}={actual}; ask for the same, or attach to it"
                )

    def check_room(self, transaction: Transaction, new_names: int) -> None:
        limit = self._limits.names_per_session
        if transaction.tensor_count() + len(self.results) + new_names > limit:
            raise ResourceExhausted(
                f"session {show_name(self.spec.id)} would pass the limit of {limit} names and "
                "results; drop some, or keep rows in an accumulator"
            )

    def charges_for(self, result: Tensor) -> tuple[Reservation, ...]:
        owners = self.account.note("results", ENTRY_BYTES + result.spec.nbytes)
        return owners, self.devices.cpu.reserve(ENTRY_BYTES)

    def describe(self, name: str) -> TensorSpec:
        return (self.state.find(name) or self.results.get(name).tensor).spec

    def listing(self, after: str = "", count: int | None = None) -> list[TensorSpec]:
        """The named tensors, by name."""
        return [tensor.spec for tensor in self.state.tensors(after, count)]

    @contextlib.contextmanager
    def transaction(self, writes: bool, cancel: Cancel) -> Iterator[Transaction]:
        try:
            with contextlib.closing(Transaction(self.state, writes, cancel)) as transaction:
                yield transaction
        except NATIVE_ERRORS as error:
            raise self.explained(error, cancel) from None

    def explained(self, error: Exception, cancel: Cancel) -> Error:
        """What the caller is told of one of `NATIVE_ERRORS`."""
        if isinstance(error, Stopped):
            return stopped_error(cancel)
        if isinstance(error, Closed):
            return self.absence()
        room, count = error.args
        return ResourceExhausted(
            f"request ids take their limit of {show_bytes(room)}, and session "
            f"{show_name(self.spec.id)} has {count} of them; list finished ones in `settled`, "
            f"wait up to {self._limits.request_id_seconds:g} seconds, or raise --memory-limit",
            Reason.MEMORY_LIMIT,
        )

    def pin(self, name: str, cancel: Cancel) -> Pinned | None:
        """A named tensor as it is now, loaded if need be."""
        for writes in (False, True):
            with self.transaction(writes, cancel) as transaction:
                transaction.bind([name])
                (tensor,) = transaction.bound()
                if tensor is None or tensor.strides is not None:
                    return None
                if writes and not tensor.is_loaded:
                    self.load(transaction, [0], cancel)
                if writes or tensor.is_loaded:
                    self.note_use([name])
                    return transaction.pin(0)
        raise AssertionError

    def load(self, transaction: Transaction, places: Iterable[int], cancel: Cancel) -> None:
        """Read these of a writer's bound tensors from the store."""
        bound = transaction.bound()
        for at in places:
            tensor = bound[at]
            assert self.store and tensor
            spec = tensor.spec
            self.give(transaction, at, spec, self.store.load(self.spec, spec, self.devices, cancel))

    def give(self, transaction: Transaction, place: int, spec: TensorSpec, storage: object) -> None:
        """Give a writer's bound tensor its elements."""
        accelerator = None if spec.device == "cpu" else self.devices.get(spec.device)
        transaction.load(place, storage, accelerator)
        self.note_use([spec.name])

    def note_use(self, names: Iterable[str]) -> None:
        """Tell the unloader what these tensors take now."""
        for name in names if self.store else ():
            with self._noting:
                tensor = self.state.find(name)
                self._unloader.note(
                    self, name, tensor.spec.nbytes if tensor and tensor.buffer else 0
                )

    def can_unload(self, name: str) -> bool:
        return self.state.can_unload(name)

    def unload(self, name: str) -> bool:
        with self._noting:
            if unloads := self.state.unload(name):
                self._unloader.note(self, name, 0)
            return unloads

    def close(self) -> None:
        """Free the memory. Call it in a writer's turn, or with no call in progress."""
        names = [spec.name for spec in self.listing()] if self.store else []
        self.closed, self.durable_writers = True, None
        self.served = {}
        self.state.close()
        self.note_use(names)
        self.results.close()
        self.followers.wake()


def moved_session(session_id: str) -> Unavailable:
    return Unavailable(
        f"session {show_name(session_id)} belongs on another shard, or is on its way",
        Reason.SESSION_MOVED,
    )


def missing_session(session_id: str) -> NotFound:
    return NotFound(
        f"session {show_name(session_id)} does not exist: it was never created, expired, "
        "or was deleted",
        Reason.SESSION_NOT_FOUND,
    )
