"""Losses: PyG's on scores, and the papers' on embeddings."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._checks import POSITIVE
from ..graph.checks import batch_rows, check_shape, check_tensor
from ..kernels import backend, cosine_losses


class BPRLoss(torch.nn.Module):
    r"""PyG's Bayesian personalised ranking loss, on scores.

    .. math::
        \frac{1}{B} \Big(\sum_b \mathrm{softplus}(s^-_b - s^+_b) + \lambda \|\Theta\|^2\Big)

    Args:
        lambda_reg: :math:`\lambda`. It has no factor of 1/2, unlike :func:`l2_penalty`.

    Shapes:
        - **input:** positive scores ``[B]``, negative scores ``[B]``, parameters (any shape)
        - **output:** a scalar

    Example:
        >>> round(BPRLoss()(torch.tensor([2.0]), torch.tensor([1.0])).item(), 4)
        0.3133
    """

    __constants__ = ("lambda_reg",)

    def __init__(self, lambda_reg: float = 0) -> None:
        super().__init__()
        self.lambda_reg = lambda_reg

    def forward(
        self, positives: Tensor, negatives: Tensor, parameters: Tensor | None = None
    ) -> Tensor:
        """Compute the loss."""
        margin = positives - negatives
        if margin.numel() == 0 or margin.numel() > max(positives.numel(), negatives.numel()):
            raise ValueError(
                f"Scores of shapes {list(positives.shape)} and {list(negatives.shape)} do not "
                "pair up. Give each negative score its positive one."
            )
        loss = -F.logsigmoid(margin).mean()
        if self.lambda_reg == 0:
            return loss
        if parameters is None:
            raise ValueError("lambda_reg is not 0, so pass the parameters that it applies to.")
        return loss + self.lambda_reg / positives.size(0) * parameters.square().sum()


def bpr_loss(user: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    r"""The mean of :math:`\mathrm{softplus}(e_u \cdot e_n - e_u \cdot e_p)`.

    Args:
        user: ``[B, F]`` final embeddings.
        positive: ``[B, F]``.
        negative: ``[B, F]``, or ``[B, n, F]`` to use the highest-scoring of ``n`` candidates.
    """
    negative = negative.unsqueeze(1) if negative.dim() == 2 else negative
    _check_batch(user, positive, negative, negative.shape[:1] == user.shape[:1])
    if negative.size(1) > 1:
        with torch.no_grad():
            hardest = (negative * user.unsqueeze(1)).sum(2).argmax(1)
        negative = negative.take_along_dim(hardest.view(-1, 1, 1), 1)
    return F.softplus((user * (negative.squeeze(1) - positive)).sum(1)).mean()


def softmax_loss(
    user: Tensor, positive: Tensor, negative: Tensor, temperature: float = 0.1
) -> Tensor:
    r"""The sampled softmax loss on cosines, with :math:`z = \cos(e_u, \cdot) / \tau`.

    .. math::
        \frac{1}{B} \sum_b \Big(\log \big(e^{z_p} + \sum_n e^{z_n}\big) - z_p\Big)

    It holds no ``[B, n]`` tensor, and has a first derivative only.

    Args:
        user: ``[B, F]`` final embeddings.
        positive: ``[B, F]``.
        negative: ``[n, F]``, shared by the batch, or ``[G, n, F]``, shared by each of ``G`` equal
            runs of it.
        temperature: :math:`\tau`.
    """
    negative = negative.unsqueeze(0) if negative.dim() == 2 else negative
    _check_batch(user, positive, negative, len(user) % max(1, len(negative)) == 0)
    return _softmax(user, positive, negative, temperature, None)


def info_nce(
    a: Tensor,
    b: Tensor,
    temperature: float = 0.2,
    index: Tensor | None = None,
    *,
    ids: Tensor | None = None,
) -> Tensor:
    r"""The contrastive loss of two views, in which row :math:`m` of one matches that of the other.

    .. math::
        \frac{1}{B} \sum_m \Big(\log \sum_n e^{\cos(a_m, b_n) / \tau} - \cos(a_m, b_m) / \tau\Big)

    It holds no ``[B, n]`` tensor, and has a first derivative only.

    Args:
        a: ``[B, F]`` embeddings of any length.
        b: ``[B, F]`` or, with ``index``, ``[n, F]``, such as all nodes.
        temperature: :math:`\tau`.
        index: ``[B]``, the row of ``b`` that matches each row of ``a``.
        ids: ``[B]``, the node of each row, so that a repeated node counts once. Without them, a
            repeat is its own negative. Unlike ``unique()``, they make a GPU wait for nothing.

    Example:
        >>> round(info_nce(torch.eye(2), 3 * torch.eye(2), temperature=1.0).item(), 4)
        0.3133
    """
    if index is not None:
        if ids is not None:
            raise ValueError("ids cannot apply beside index. Leave one out.")
        check_tensor(b, "b")
        index = batch_rows(index, len(b), "index", b.device)
        positive = b.index_select(0, index)
        _check_views(a, positive)
        return _softmax(a, positive, b.unsqueeze(0), temperature, index)
    _check_views(a, b)
    counted = None
    if ids is not None:
        ids = torch.as_tensor(ids, device=a.device)
        check_shape(ids, "ids", len(a))
        ordered, order = ids.sort(stable=True)
        counted = F.pad(ordered[1:] != ordered[:-1], (1, 0), value=True)
        if a.is_cpu:  # a GPU masks the repeats, because a new length would be a wait for the host
            order = order[counted]
            counted = None
        a = a.index_select(0, order)
        b = b.index_select(0, order)
    own = torch.arange(len(a), device=a.device)
    return _softmax(a, b, b.unsqueeze(0), temperature, own, counted)


def alignment_loss(a: Tensor, b: Tensor) -> Tensor:
    r"""The mean of :math:`\|a_m - b_m\|^2`, after each row is scaled to unit length.

    Args:
        a: ``[B, F]`` embeddings of any length.
        b: ``[B, F]``.
    """
    _check_views(a, b)
    return (F.normalize(a) - F.normalize(b)).square().sum() / len(a)


def uniformity_loss(x: Tensor) -> Tensor:
    r"""The log of the mean of :math:`e^{-2 \|x_m - x_n\|^2}` over the pairs of unit-length rows.

    It holds no ``[B, B]`` tensor, and has a first derivative only. One row has no pair: it gives 0.

    Args:
        x: ``[B, F]`` embeddings of any length.

    Example:
        >>> round(uniformity_loss(torch.eye(3)).item(), 4)
        -4.0
    """
    _check_views(x, x)
    (x,) = _in_one_dtype(x)
    return _Fused.apply(cosine_losses.uniformity_loss, x) if len(x) > 1 else 0 * x.sum()


def l2_penalty(*embeddings: Tensor) -> Tensor:
    r"""The authors' term :math:`\frac{1}{2B} \sum \|e^{(0)}\|^2`, to be multiplied by lambda.

    Args:
        *embeddings: The ``[B, F]`` layer-0 embeddings of the users, positives and negatives.
    """
    if not embeddings or not len(embeddings[0]):
        raise ValueError("l2_penalty needs the embeddings of a batch of at least one.")
    return torch.stack([part.square().sum() for part in embeddings]).sum() / len(embeddings[0]) / 2


def _check_batch(user: Tensor, positive: Tensor, negative: Tensor, groups_fit: bool) -> None:
    tables = user.dim() == 2 and user.shape == positive.shape and negative.dim() == 3
    if not (tables and groups_fit and negative.size(2) == user.size(1) and negative.numel()):
        shapes = ", ".join(str(list(part.shape)) for part in (user, positive, negative))
        raise ValueError(f"Embeddings of shapes {shapes} are no batch. See the loss's docstring.")


def _check_views(a: Tensor, b: Tensor) -> None:
    check_tensor(a, "a")
    check_tensor(b, "b")
    if a.dim() != 2 or a.shape != b.shape or not a.numel():
        raise ValueError(
            f"Embeddings of shapes {list(a.shape)} and {list(b.shape)} are no batch. "
            "Give two tables [B, F] whose rows match."
        )


def _softmax(
    user: Tensor,
    positive: Tensor,
    negative: Tensor,
    temperature: float,
    skipped: Tensor | None,
    counted: Tensor | None = None,
) -> Tensor:
    if isinstance(temperature, Tensor) and temperature.requires_grad:
        raise ValueError("temperature gets no gradient here. Pass it as a number.")
    POSITIVE.check(temperature, "temperature")
    runs = (part.unflatten(0, (len(negative), -1)) for part in (user, positive))
    parts = _in_one_dtype(*runs, negative)
    kernel = backend(parts[0]).softmax_loss
    if counted is not None:
        kernel = partial(cosine_losses.softmax_loss, counted=counted)
    return _Fused.apply(partial(kernel, temperature=float(temperature), skipped=skipped), *parts)


def _in_one_dtype(*parts: Tensor) -> list[Tensor]:
    """The embeddings in float32 or, if any has it, float64."""
    dtype = reduce(torch.promote_types, (part.dtype for part in parts), torch.float32)
    return [part.to(dtype) for part in parts]


class _Fused(torch.autograd.Function):
    """A loss whose kernel returns its gradients with it."""

    @staticmethod
    def forward(ctx: Any, kernel: Callable[..., tuple[Tensor, ...]], *parts: Tensor) -> Tensor:
        ctx.save_for_backward(*parts)
        ctx.kernel = torch.autocast(parts[0].device.type, enabled=False)(kernel)
        loss, *ctx.gradients = ctx.kernel(*parts)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        # They are handed over with no copy, so a second backward pass computes them again.
        gradients, ctx.gradients = ctx.gradients or ctx.kernel(*ctx.saved_tensors)[1:], None
        if scale.is_cpu and scale == 1:
            return None, *gradients
        return None, *(gradient.mul_(scale) for gradient in gradients)
