"""The tile of a dense product, summed in registers, for the softmax loss and for top-k."""

from typing import Any

import numpy as np
import torch

from .jit import inlined
from .simd import fma
from .table_rows import load

# A tile is ROWS by COLUMNS: 12 registers of sums keep both multiply-add units busy.
ROWS = 6
COLUMNS = 32 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 16


@inlined
def tile(a: Any, b: Any, column: int, zero: Any) -> Any:
    """A vector for each of the first ``ROWS`` rows of ``a @ b``, from ``column`` on.

    ``a`` may have any strides, and ``b`` may have further rows.
    """
    s0 = s1 = s2 = s3 = s4 = s5 = zero
    for term in range(np.uint64(a.shape[1])):
        vector = load(b, term, column, zero)
        s0 = fma(a[0, term], vector, s0)
        s1 = fma(a[1, term], vector, s1)
        s2 = fma(a[2, term], vector, s2)
        s3 = fma(a[3, term], vector, s3)
        s4 = fma(a[4, term], vector, s4)
        s5 = fma(a[5, term], vector, s5)
    return s0, s1, s2, s3, s4, s5
