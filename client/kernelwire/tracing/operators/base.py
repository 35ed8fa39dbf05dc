"""What every family of operators builds on."""

import abc
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, ParamSpec, TypeAlias, TypeVar

from kernelwire.quantized import Quantized

TensorLike: TypeAlias = Any
"""An array, a CPU torch tensor, a DLPack object, nested lists, a number, or a Kernelwire tensor."""
DTypeLike: TypeAlias = Any
"""A NumPy or torch dtype, or its name."""
Integers: TypeAlias = int | Sequence[int]

One = TypeVar("One")
Two = TypeVar("Two")
Rest = ParamSpec("Rest")

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


class Indexed(NamedTuple, Generic[One]):
    """The results of `topk`, `sort`, and `max` or `min` along a dimension."""

    values: One
    indices: One


def with_numpy_keywords(method: Callable[Rest, One]) -> Callable[Rest, One]:
    """PyTorch takes `axis` and `keepdims` wherever it takes `dim` and `keepdim`."""

    @functools.wraps(method)
    def renaming(*arguments: Rest.args, **keywords: Rest.kwargs) -> One:
        for alias, name in _NUMPY_KEYWORDS.items() if keywords else ():
            if alias in keywords and name not in keywords:
                keywords[name] = keywords.pop(alias)
        return method(*arguments, **keywords)

    return renaming


class Family(abc.ABC, Generic[One, Two]):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, method in list(vars(cls).items()):
            is_public = inspect.isfunction(method) and not name.startswith("_")
            if is_public and "dim" in inspect.getfullargspec(method).args:
                setattr(cls, name, with_numpy_keywords(method))

    @abc.abstractmethod
    def _apply(
        self, operator: str, operands: dict[str, TensorLike], results: int = 1, **options: Any
    ) -> Any:
        """Run or record one step. An option of None is left out."""

    @abc.abstractmethod
    def _record(self, steps: Callable[[Any], Any]) -> Any:
        """Run or record, as one call, what `steps` does with a `Program`."""

    def _one(self, operator: str, operands: dict[str, TensorLike], **options: Any) -> One:
        result: One = self._apply(operator, operands, **options)
        return result

    def _with_weight(self, operator: str, weight: TensorLike, **operands: TensorLike) -> One:
        if not isinstance(weight, Quantized) or weight.is_transposed:
            return self._one(operator, {**operands, "weight": weight})
        operands |= {"weight": weight.codes, "scales": weight.scales}
        return self._one(operator, operands, quantized_shape=weight.shape)

    def _two(self, operator: str, operands: dict[str, TensorLike], **options: Any) -> Two:
        results: Two = self._apply(operator, operands, 2, **options)
        return results

    def _composed(self, steps: Callable[[Any], Any]) -> One:
        result: One = self._record(steps)
        return result


def given(**operands: TensorLike) -> dict[str, TensorLike]:
    """Those of the optional operands that aren't None."""
    return {name: value for name, value in operands.items() if value is not None}


def listed(field: str, tensors: Sequence[TensorLike]) -> dict[str, TensorLike]:
    """The operands of a repeated field, which `Program` knows by their brackets."""
    return {f"{field}[{at}]": tensor for at, tensor in enumerate(tensors)}
