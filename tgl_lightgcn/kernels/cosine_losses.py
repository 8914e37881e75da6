"""The losses on cosines in plain torch, each with its gradient, a tile of logits at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

LEAST_NORM = 1e-12  # as in torch's normalize
_TILE = 1 << 18  # logits at a time: with their gradient, they stay in the second-level cache


def softmax_loss(
    user: Tensor, positive: Tensor, negative: Tensor, temperature: float, skip_own: bool
) -> tuple[Tensor, ...]:
    """See :meth:`Backend.softmax_loss`."""
    (groups, size, _), count = user.shape, negative.size(1)
    gradients = [torch.zeros_like(part) for part in (user, positive, negative)]
    run = min(size, max(1, _tile(user) // count))
    stack, total = max(1, _tile(user) // (run * count)), user.new_zeros(())
    for g in range(0, groups, stack):
        for r in range(0, size, run):
            rows, shared = (slice(g, g + stack), slice(r, r + run)), slice(g, g + stack)
            parts = user[rows], positive[rows], negative[shared]
            outs = gradients[0][rows], gradients[1][rows], gradients[2][shared]
            total += _softmax_tile(parts, outs, temperature, groups * size, r if skip_own else None)
    return total / (groups * size), *gradients


def uniformity_loss(x: Tensor) -> tuple[Tensor, ...]:
    """See :meth:`Backend.uniformity_loss`."""
    unit, inverse = _units(x)
    bias, on_units = -2 * unit.square().sum(1), torch.empty_like(x)
    run, total = max(1, _tile(x) // len(x)), x.new_zeros(())
    for r in range(0, len(x), run):
        rows = slice(r, r + run)
        closeness = torch.addmm(bias, unit[rows], unit.T, alpha=4).add_(bias[rows, None]).exp_()
        closeness.diagonal(r).zero_()
        total += closeness.sum()
        torch.mm(closeness, unit, out=on_units[rows])
    # A pair is in the total twice, and each time its exponent has the slope 4.
    gradient = _through_units(on_units.mul_(8 / total), unit, inverse, torch.zeros_like(x))
    return (total / (len(x) * (len(x) - 1))).log(), gradient


def _softmax_tile(
    parts: Sequence[Tensor], outs: Sequence[Tensor], tau: float, batch: int, skipped: int | None
) -> Tensor:
    """The summed loss of one tile, less its diagonal ``skipped``. Adds the mean's gradient."""
    units, inverses = zip(*map(_units, parts), strict=True)
    user, positive, negative = units
    own = (user * positive).sum(2, keepdim=True) / tau
    logits = torch.bmm(user / tau, negative.mT)
    if skipped is not None:
        logits.diagonal(skipped, 1, 2).fill_(-torch.inf)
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
    for arguments in zip(on_units, units, inverses, outs, strict=True):
        _through_units(*arguments)
    return (partition.log() + top - own).sum()


def _units(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows at unit length, and the factor that took each there."""
    inverse = x.norm(dim=-1, keepdim=True).clamp_(min=LEAST_NORM).reciprocal_()
    return x * inverse, inverse


def _through_units(gradient: Tensor, unit: Tensor, inverse: Tensor, out: Tensor) -> Tensor:
    """Add to ``out`` the gradient of the rows, given that of their units, which it overwrites."""
    along = (gradient * unit).sum(-1, keepdim=True)  # a cosine ignores changes of length
    return out.addcmul_(gradient.addcmul_(unit, along, value=-1), inverse)


def _tile(like: Tensor) -> int:
    return _TILE if like.is_cpu else _TILE << 8
