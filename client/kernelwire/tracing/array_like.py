"""Gives NumPy's functions a tensor's values, and hides its methods from them.

`np.var(t)` would otherwise call `t.var`, which has PyTorch's keywords, defaults and results.
"""

from typing import Any

import numpy as np

from kernelwire.dtypes import Array
from kernelwire.inputs.arguments import Elsewhere


def call_numpy(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    # Unlike the public function, this doesn't look for `__array_function__` again.
    implementation = getattr(function, "_implementation", function)
    return implementation(
        *map(_plain, arguments), **{name: _plain(value) for name, value in keywords.items()}
    )


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return _ArrayLike(value) if isinstance(value, Elsewhere) else value


class _ArrayLike:
    """It is no array, so `np.shape` downloads nothing, and `out=` can't write to a mere copy."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._tensor, dtype)

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "ndim", "dtype"):
            raise AttributeError(f"a tensor on the server has no {name}; fetch it with numpy()")
        return getattr(self._tensor, name)

    def __len__(self) -> int:
        return len(self._tensor)

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]
