"""DLPack, with bfloat16. NumPy lacks that type, so it passes through as uint16."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from kernelwire import dtypes
from kernelwire.dtypes import UINT16, Array

CPU = (1, 0)

# A DLDataType is a code, a width in bits and two bytes that count lanes.
_UINT16, _BFLOAT16 = b"\x01\x10\x01\x00", b"\x04\x10\x01\x00"
_DTYPE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12  # After the data, the device and the rank.


class _Capsule(NamedTuple):
    capsule: Any

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU


def load(value: Any) -> Array:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        capsule = value.__dlpack__()
        if not _relabel(capsule, _BFLOAT16, _UINT16):
            raise
    return np.from_dlpack(_Capsule(capsule)).view(dtypes.BFLOAT16)


def export(array: Array, **options: Any) -> Any:
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(UINT16).__dlpack__()
    _relabel(capsule, _UINT16, _BFLOAT16)
    return capsule


def _relabel(capsule: Any, old: bytes, new: bytes) -> bool:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    if matches := ctypes.string_at(tensor + _DTYPE_OFFSET, len(old)) == old:
        ctypes.memmove(tensor + _DTYPE_OFFSET, new, len(new))
    return matches
