"""Loads the files that have changed, each after those that it runs."""

from kernelwire import wire
from kernelwire.errors import DataLoss, Error, FailedPrecondition, NotFound, show_name
from kernelwire_server.compiler.graph import Graph
from kernelwire_server.service.served.catalog import Catalog, named, version_of
from kernelwire_server.service.served.files import File


class Scan:
    def __init__(self, catalog: Catalog, files: dict[str, File], unread: set[str]) -> None:
        self.files = files
        self.graphs = {name: each for name, each in catalog.present.items() if name in files}
        """What to serve from now on. A file that is refused keeps its old version."""
        self._loader = catalog.loader
        self._unread = unread.copy()
        self._loading: list[str] = []
        self._errors: dict[str, Error] = {}

    def load(self) -> dict[str, Error]:
        """Gives the cause for each file that is refused."""
        while self._unread:
            self._load(min(self._unread))
        return self._errors

    def _load(self, name: str) -> None:
        path, _, problem = self.files[name]
        self._unread.remove(name)
        self._loading.append(name)
        try:
            if problem:
                raise problem
            graph = self._loader.load(name, path, self._callee)
            if not _is_copy(graph, self.graphs.get(name)):
                self.graphs[name] = graph
        except Error as error:
            # A copy has no traceback, which would hold the file's weights.
            self._errors[name] = error.reworded(str(error).removeprefix(f"{path}: "))
        except OSError as error:
            self._errors[name] = FailedPrecondition(f"it can't be read: {error.strerror}")
        except Exception as error:  # Whatever a file holds, the others must go on.
            self._errors[name] = DataLoss(f"it is damaged ({type(error).__name__}: {error})")
        self._loading.pop()

    def _callee(self, name: str) -> Graph:
        if (file := wire.file_of(name)) in self._unread:
            self._load(file)
        try:
            return named({} if file in self._loading else self.graphs, name)
        except NotFound:
            raise NotFound(
                f"it runs {show_name(file)}, which is missing or has changed since"
            ) from None


def _is_copy(graph: Graph, old: Graph | None) -> bool:
    """A Kubernetes volume replaces all of its files when one changes."""
    return (
        old is not None
        and old.name == graph.name
        and version_of(old).info == version_of(graph).info
    )
