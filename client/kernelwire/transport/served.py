"""The signatures of a server's functions, which a new file may change at any time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from kernelwire.errors import InvalidArgument, NotFound, Reason, show_name
from kernelwire.tracing.function import Recorded, trace_of_call
from kernelwire.tracing.trace import Trace
from kernelwire.transport.endpoint import Endpoint

T = TypeVar("T")


class ServedFunctions:
    """As one session runs them, or as calls without a session do."""

    def __init__(self, endpoint: Endpoint, session: tuple[str, int]) -> None:
        self._endpoint = endpoint
        self._session = session
        self._own: dict[str, Recorded] = {}
        """A session may keep versions that the server's own list no longer has."""

    def known(self, name: str) -> Recorded | None:
        return self._own.get(name) or self._endpoint.served.get(name)

    def find(self, name: str) -> Recorded:
        if known := self.known(name):
            return known
        if self._session[0]:  # For the client's later sessions.
            self._endpoint.served = self._endpoint.list_functions()
        return self.look_up(name)

    def forget(self) -> None:
        self._own, self._endpoint.served = {}, {}

    def look_up(self, name: str) -> Recorded:
        """Asks the server, whatever is known."""
        listed = self._endpoint.list_functions(*self._session)
        if self._session[0]:
            self._own = listed
        else:
            self._endpoint.served = listed
        if name not in listed:
            names = ", ".join(map(show_name, listed))
            raise NotFound(
                f"the server has no function named {show_name(name)}; it has "
                f"{names or 'none, since it has no --functions or no files'}"
            )
        return listed[name]

    def trace(
        self,
        fn: Callable[..., Any] | str,
        tensors: Sequence[Any],
        named: Mapping[str, Any],
        profile: bool,
    ) -> Trace:
        """For the arguments of a `run`."""
        names = []

        def find(name: str) -> Recorded:
            names.append(name)
            return self.find(name)

        try:
            return trace_of_call(fn, tensors, named, profile, find)
        except InvalidArgument:
            if not names:
                raise
        self.forget()  # The arguments may suit another version.
        return trace_of_call(fn, tensors, named, profile, self.find)


def again_if_changed(run: Callable[[], T]) -> T:
    """`run` traces a call and makes it. Such a refusal has made it look its functions up again."""
    try:
        return run()
    except NotFound as error:
        if error.reason is not Reason.FUNCTION_CHANGED:
            raise
    return run()
