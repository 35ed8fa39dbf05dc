"""`kw.from_torch`. The modules beside this one import PyTorch."""

from typing import Any

from kernelwire.errors import InvalidArgument
from kernelwire.tracing.function import Function, function


def from_torch(exported: Any, batch: bool = False) -> Function:
    """A function that computes what a `torch.export.ExportedProgram` does, with its weights copied.

    Buffers that the model changes become tensors of the calling session. `batch` is as in
    `kw.function`.
    """
    if not hasattr(exported, "graph_signature"):
        raise InvalidArgument(
            f"exported is of type {type(exported).__name__}; it must be what torch.export.export "
            "or torch.export.load returns"
        )
    from kernelwire.exported.model import translate

    return function(translate(exported), batch=batch)
