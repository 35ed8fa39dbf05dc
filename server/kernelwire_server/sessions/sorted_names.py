"""Names in order, so that a page of a listing costs only its own length."""

import bisect


class SortedNames:
    """Its holder's lock guards it."""

    def __init__(self) -> None:
        self._names: list[str] = []

    def add(self, name: str) -> None:
        """One that it lacks."""
        bisect.insort(self._names, name)

    def remove(self, name: str) -> None:
        """One that it has."""
        del self._names[bisect.bisect_left(self._names, name)]

    def after(self, name: str = "", count: int | None = None) -> list[str]:
        start = bisect.bisect_right(self._names, name)
        return self._names[start : count and start + count]
