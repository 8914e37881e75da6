"""Ranking losses: PyG's on scores, and the papers' on embeddings."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

_TILE = 1 << 18  # logits at a time: with their gradient, they stay in the second-level cache


class BPRLoss(torch.nn.Module):
    r"""PyG's Bayesian personalised ranking loss, on scores.

    .. math::
        \frac{1}{B} \Big(\sum_b \mathrm{softplus}(s^-_b - s^+_b) + \lambda \|\Theta\|^2\Big)

    Args:
        lambda_reg: :math:`\lambda`. It has no factor of 1/2, unlike :func:`l2_penalty`.

    Shapes:
        - **input:** positive scores ``[B]``, negative scores ``[B]``, parameters (any shape)
        - **output:** a scalar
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
    if not temperature > 0:
        raise ValueError(f"temperature must be above 0, not {temperature}.")
    negative = negative.unsqueeze(0) if negative.dim() == 2 else negative
    _check_batch(user, positive, negative, len(user) % max(1, len(negative)) == 0)
    return _SampledSoftmax.apply(user, positive, negative, temperature)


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


class _SampledSoftmax(torch.autograd.Function):
    """Takes the gradient with the loss, a tile of logits at a time."""

    @staticmethod
    def forward(ctx: Any, user: Tensor, positive: Tensor, negative: Tensor, tau: float) -> Tensor:
        (batch, width), (groups, count, _) = user.shape, negative.shape
        user, positive = user.reshape(groups, -1, width), positive.reshape(groups, -1, width)
        gradients = [torch.zeros_like(part) for part in (user, positive, negative)]
        run = min(user.size(1), max(1, (_TILE if user.is_cpu else _TILE << 8) // count))
        stack = max(1, (_TILE if user.is_cpu else _TILE << 8) // (run * count))
        total = user.new_zeros(())
        with torch.autocast(user.device.type, enabled=False):
            for g in range(0, groups, stack):
                for r in range(0, user.size(1), run):
                    rows, shared = (slice(g, g + stack), slice(r, r + run)), slice(g, g + stack)
                    parts = user[rows], positive[rows], negative[shared]
                    outs = gradients[0][rows], gradients[1][rows], gradients[2][shared]
                    total += _softmax_tile(parts, outs, tau, batch)
        ctx.save_for_backward(*gradients)
        return total / batch

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        user, positive, negative = (part * scale for part in ctx.saved_tensors)
        return user.flatten(0, 1), positive.flatten(0, 1), negative, None


def _softmax_tile(parts: Any, outs: Any, tau: float, batch: int) -> Tensor:
    """The summed loss of one tile. Adds the mean's gradient to ``outs``."""
    inverse = [part.norm(dim=2, keepdim=True).clamp_(min=1e-12).reciprocal_() for part in parts]
    user, positive, negative = (part * scale for part, scale in zip(parts, inverse, strict=True))
    own = (user * positive).sum(2, keepdim=True) / tau
    logits = torch.bmm(user / tau, negative.mT)
    top = torch.maximum(logits.amax(2, keepdim=True), own)
    others = logits.sub_(top).exp_().sum(2, keepdim=True)
    partition = others + (own - top).exp()
    share = 1 / (partition * (tau * batch))
    shared_user = user * share
    on_units = (
        torch.bmm(logits, negative).addcmul_(positive, others, value=-1).mul_(share),
        shared_user * -others,
        torch.bmm(logits.mT, shared_user),
    )
    for out, gradient, unit, scale in zip(
        outs, on_units, (user, positive, negative), inverse, strict=True
    ):
        along = (gradient * unit).sum(2, keepdim=True)  # a cosine ignores changes of length
        out.addcmul_(gradient.addcmul_(unit, along, value=-1), scale)
    return (partition.log() + top - own).sum()
