"""`kw.from_torch` and `kw.from_transformers`. The modules beside this one import PyTorch."""

import contextlib
import re
from collections.abc import Iterator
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
    with converting("the export", weights):
        from kernelwire.exported.model import translate

        return function(translate(exported, weights), batch=batch)


def from_transformers(model: Any, weights: str | None = None, batch: bool = True) -> Function:
    """A causal language model of transformers, for `Session.conversation`.

    The function takes new token ids, and gives the next token's logits. The tokens so far, and
    their keys and values, are accumulators of the calling session. Options are as in `from_torch`.
    """
    if not hasattr(model, "can_generate"):
        raise InvalidArgument(
            f"model is of type {type(model).__name__}; it must be what "
            "transformers.AutoModelForCausalLM.from_pretrained returns"
        )
    with converting(type(model).__name__, weights):
        from kernelwire.exported.causal_lm import translate

        return function(translate(model, weights), batch=batch)


@contextlib.contextmanager
def converting(what: str, weights: str | None) -> Iterator[None]:
    """Checks what a conversion needs, and makes one line of whatever PyTorch raises in it."""
    if weights is not None:
        bits_of("weights", weights)
    _check_version()
    try:
        yield
    except MemoryError:
        raise
    except Error as error:  # PyTorch adds its graph's node to one that a decomposition raised.
        error.args = (str(error).partition("\n\nWhile executing")[0],)
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise InvalidArgument(f"{what} can't be converted ({cause})") from error


def _check_version() -> None:
    import torch

    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST_TORCH:
        raise InvalidArgument(
            f"PyTorch is {torch.__version__}; from_torch needs "
            f"{'.'.join(map(str, _OLDEST_TORCH))} or later, so run: pip install --upgrade torch"
        )
