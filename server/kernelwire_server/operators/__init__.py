"""The operators. Each checks its arguments, infers its result and lowers to primitives."""

import importlib
import pkgutil

from kernelwire_server.operators.registry import OPERATORS

__all__ = ["OPERATORS"]

# An operator registers itself as it is defined.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
