"""A sparse matrix as a list of entries, compressed for the kernels on first use."""

from dataclasses import dataclass, field

from torch import Tensor
from torch_geometric.typing import OptTensor

from ..kernels import Csr, backend


@dataclass(eq=False)
class Matrix:
    """The matrix with ``left[row] * weight * right[col]`` at each checked ``(row, col)``.

    ``weight`` may require a gradient only if ``left`` and ``right`` are all ones.
    """

    row: Tensor
    col: Tensor
    weight: OptTensor
    left: Tensor
    right: Tensor
    # A place for its own CSR and one for its transpose's. Sharing places, and not pointing at each
    # other, the two form no cycle and are freed at once.
    compressed: tuple[list[Csr], list[Csr]] = field(default_factory=lambda: ([], []))

    @property
    def csr(self) -> Csr:
        own = self.compressed[0]
        if not own:
            weight = None if self.weight is None else self.weight.detach()
            compress = backend(self.left).compress
            own.append(compress(self.row, self.col, weight, self.left, self.right))
        return own[0]

    def t(self) -> "Matrix":
        return Matrix(self.col, self.row, self.weight, self.right, self.left, self.compressed[::-1])
