"""`kw.from_torch`. The modules beside this one import PyTorch."""

import re
from typing import Any

from kernelwire.errors import Error, InvalidArgument
from kernelwire.quantized import bits_of
from kernelwire.tracing.function import Function, function

_OLDEST_TORCH = (2, 13)


def from_torch(exported: Any, batch: bool = False, weights: str | None = None) -> Function:
    """A function that computes what a `torch.export.ExportedProgram` does, with its weights copied.

    Buffers that the model changes become tensors of the calling session. `batch` is as in
    `kw.function`. With `weights` "int8" or "int4", its matrices are quantized.
    """
    if not hasattr(exported, "graph_signature"):
        raise InvalidArgument(
            f"exported is of type {type(exported).__name__}; it must be what torch.export.export "
            "or torch.export.load returns"
        )
    if weights is not None:
        bits_of("weights", weights)
    _check_version()
    try:
        from kernelwire.exported.model import translate

        return function(translate(exported, weights), batch=batch)
    except (Error, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InvalidArgument(f"the export can't be converted ({cause})") from error


def _check_version() -> None:
    import torch

    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST_TORCH:
        raise InvalidArgument(
            f"PyTorch is {torch.__version__}; from_torch needs "
            f"{'.'.join(map(str, _OLDEST_TORCH))} or later, so run: pip install --upgrade torch"
        )
