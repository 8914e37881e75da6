"""Tensors and matrices in the forms that the loops take."""

from typing import Any

import numpy as np
import torch

from ..csr import Csr

# Numba has no 16-bit floats. Unsigned indices spare its test for negative ones.
_VIEWS = {torch.bfloat16: torch.uint16, torch.float16: torch.int16, torch.int32: torch.uint32}
_NO_VALUES = np.empty(0, np.float32)


def for_loops(value: Any) -> Any:
    """A tensor as a contiguous array, and a matrix as ``(rowptr, col, value, row_factor)``.

    None becomes an empty array, so that a loop is compiled once, with and without that argument.
    """
    if type(value) is Csr:
        if "arrays" not in value.memo:
            value.memo["arrays"] = for_loops(value.rowptr), for_loops(value.col)
        return *value.memo["arrays"], for_loops(value.value), for_loops(value.row_factor)
    if not hasattr(value, "detach"):  # several times as quick as asking whether it is a Tensor
        return _NO_VALUES if value is None else value
    if value.dtype in _VIEWS:
        value = value.view(_VIEWS[value.dtype])
    return value.contiguous().numpy(force=True)
