"""The right answer to a row, against which every contender is checked before it is timed."""

import torch

from kernel_suite.peers import to_array, to_tensor, torch_operator
from kernel_suite.workloads import Workload
from kernelwire.dtypes import FLOATS, Array


class Reference:
    """PyTorch's result. Float sums are taken in float64, and everything else must be exact."""

    def __init__(self, row: Workload, inputs: list[Array]) -> None:
        operator = torch_operator(row)
        tensors = [to_tensor(array) for array in inputs]
        self._magnitudes = None
        if row.op in ("cumsum", "bmm") and inputs[0].dtype in FLOATS:
            self._exact = operator(*(tensor.double() for tensor in tensors))
            self._magnitudes = operator(*(tensor.abs().double() for tensor in tensors))
            self._result = self._exact.to(tensors[0].dtype)
        else:
            self._result = operator(*tensors)
        self.result = to_array(self._result)

    def accepts(self, result: Array | torch.Tensor, narrow_sums: bool = False) -> bool:
        """`narrow_sums` allows for a library that sums 16-bit floats in 16 bits."""
        tensor = result if isinstance(result, torch.Tensor) else to_tensor(result)
        if (tensor.shape, tensor.dtype) != (self._result.shape, self._result.dtype):
            return False
        if self._magnitudes is None:
            return torch.equal(tensor, self._result)
        summed_in = tensor.dtype if narrow_sums else torch.promote_types(tensor.dtype, torch.float)
        excess = (tensor - self._exact).abs_()
        excess.sub_(self._magnitudes, alpha=8 * torch.finfo(summed_in).eps)
        excess.div_(torch.finfo(tensor.dtype).eps).sub_(torch.finfo(tensor.dtype).tiny)
        return bool((excess <= self._exact.abs()).all())
