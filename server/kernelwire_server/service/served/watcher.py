"""Keeps the catalog in step with the folder."""

import logging
import threading
from collections import Counter
from pathlib import Path

from kernelwire.errors import (
    Error,
    NotFound,
    ResourceExhausted,
)
from kernelwire_server.compiler.compiler import Compiler
from kernelwire_server.compiler.pacing import no_full_collections
from kernelwire_server.service.served.catalog import Catalog
from kernelwire_server.service.served.files import File, functions_in
from kernelwire_server.service.served.scan import Scan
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
        scan = Scan(catalog, files, set(files))
        if errors := scan.load():
            name, error = next(iter(errors.items()))
            raise error.reworded(f"--functions: {files[name].path}: {error}")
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
            if isinstance(error, NotFound) and has_changed:
                return True
            return everything or isinstance(error, ResourceExhausted)

        refused = {name: error for name, error in self._refused.items() if name in files}
        unread = changed | {name for name, error in refused.items() if is_worth_retrying(error)}
        if not (unread or has_changed):
            return
        scan = Scan(self._catalog, files, unread)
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

    def _publish(self, scan: Scan, refused: dict[str, Error]) -> None:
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


def _is_same(file: File, earlier: File | None) -> bool:
    return earlier is not None and (file.path, file.stamp) == (earlier.path, earlier.stamp)
