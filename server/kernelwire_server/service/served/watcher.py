"""Keeps the catalog in step with the folder."""

import logging
import threading
from collections import Counter
from pathlib import Path

from kernelwire import wire
from kernelwire.errors import (
    DataLoss,
    Error,
    FailedPrecondition,
    NotFound,
    ResourceExhausted,
    show_name,
)
from kernelwire_server.compiler.compiler import Compiler
from kernelwire_server.compiler.graph import Graph
from kernelwire_server.compiler.pacing import no_full_collections
from kernelwire_server.service.served.catalog import Catalog, named
from kernelwire_server.service.served.files import File, functions_in
from kernelwire_server.service.served.warm_up import warm_up

_log = logging.getLogger(__name__)

SCAN_SECONDS = 1


class Watcher:
    def __init__(self, catalog: Catalog, compiler: Compiler, folder: Path) -> None:
        """It loads the folder, and raises if a file is bad."""
        self.changes = Counter(loaded=0, removed=0, refused=0)
        self._catalog = catalog
        self._folder = folder
        self._compiler = compiler
        self._lock = threading.Lock()
        self._files: dict[str, File] = {}
        self._others: dict[Path, str] = {}
        self._refused: dict[str, Error] = {}
        self._is_unreadable = False
        files = self._list()
        scan = _Scan(catalog, files, set(files))
        for name, error in scan.load().items():
            raise error.reworded(f"--functions: {scan.files[name].path}: {error}")
        self._publish(scan, {})

    def scan(self, everything: bool = False) -> None:
        """With `everything`, each file that was refused is read again."""
        with self._lock:
            try:
                files = self._list()
            except OSError as error:
                if not self._is_unreadable:
                    self._report(logging.WARNING, "folder unreadable", self._folder, error.strerror)
                self._is_unreadable = True
            else:
                self._is_unreadable = False
                self._take_in(files, everything)

    def _take_in(self, files: dict[str, File], everything: bool) -> None:
        changed = {name for name in files if not _is_same(files[name], self._files.get(name))}
        has_changed = bool(changed) or files.keys() != self._files.keys()

        def is_worth_retrying(error: Error) -> bool:
            """There may be room by now, or the file that it runs."""
            is_full, lacks_callee = (
                isinstance(error, ResourceExhausted),
                isinstance(error, NotFound),
            )
            return everything or is_full or (lacks_callee and has_changed)

        refused = {name: error for name, error in self._refused.items() if name in files}
        unread = changed | {name for name, error in refused.items() if is_worth_retrying(error)}
        if not (unread or has_changed):
            return
        scan = _Scan(self._catalog, files, unread.copy())
        with no_full_collections():
            errors = scan.load()
        for name, error in errors.items():
            if name in changed or type(error) is not type(refused[name]):
                self.changes["refused"] += 1
                self._report(logging.WARNING, "function refused", files[name].path, str(error))
        self._publish(scan, {name: refused[name] for name in refused.keys() - unread} | errors)

    def _list(self) -> dict[str, File]:
        files, others = functions_in(self._folder)
        for path in others.keys() - self._others.keys():
            self._report(logging.WARNING, "file not served", path, others[path])
        self._others = others
        return files

    def _publish(self, scan: "_Scan", refused: dict[str, Error]) -> None:
        catalog, old = self._catalog, self._catalog.present
        if scan.graphs != old:
            warm_up(self._compiler, old, scan.graphs)
            catalog.publish(scan.graphs)
            for name in filter(catalog.fault_of, scan.graphs):
                path, fault = scan.files[name].path, catalog.fault_of(name)
                self._report(logging.WARNING, "function broken", path, fault)
        for name in old.keys() - scan.graphs.keys():
            self.changes["removed"] += 1
            self._report(logging.INFO, "function removed", self._files[name].path)
        for name, graph in scan.graphs.items():
            if graph is not old.get(name):
                self.changes["loaded"] += 1
                self._report(logging.INFO, "function loaded", scan.files[name].path)
        catalog.refused = {name: str(error) for name, error in refused.items()}
        self._files, self._refused = scan.files, refused

    def _report(self, level: int, event: str, path: Path, details: str | None = "") -> None:
        _log.log(level, event, extra={"fields": {"file": str(path), "details": details}})


class _Scan:
    """Loads the files that have changed, each after those that it runs."""

    def __init__(
        self,
        catalog: Catalog,
        files: dict[str, File],
        unread: set[str],
    ) -> None:
        self.files = files
        self.graphs = {name: each for name, each in catalog.present.items() if name in files}
        self._loader = catalog.loader
        self._unread = unread
        self._loading: list[str] = []
        self._errors: dict[str, Error] = {}

    def load(self) -> dict[str, Error]:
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
            self.graphs[name] = self._loader.load(name, path, self._callee)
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


def _is_same(file: File, earlier: File | None) -> bool:
    return earlier is not None and (file.path, file.stamp) == (earlier.path, earlier.stamp)
