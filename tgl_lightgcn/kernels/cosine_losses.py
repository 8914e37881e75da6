"""The losses on cosines in plain torch, each with its gradient, a tile of logits at a time."""

from itertools import product

import torch
from torch import Tensor

LEAST_NORM = 1e-12  # as in torch's normalize
_TILE = 1 << 18  # logits at a time: with their gradient, they stay in the second-level cache
_LEAST_RUN = 64  # users in a tile, however many negatives: fewer would make the products slow


def softmax_loss(
    user: Tensor,
    positive: Tensor,
    negative: Tensor,
    temperature: float,
    skipped: Tensor | None,
    counted: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """See :meth:`Backend.softmax_loss`.

    ``counted`` is a mask of the users and of as many negatives. The others are left out of both.
    """
    (groups, size, _) = user.shape
    count = negative.size(1)
    units, inverses = zip(*map(_units, (user, positive, negative)), strict=True)
    on_user, on_positive, on_negative = on_units = [torch.zeros_like(part) for part in units]
    weights = user.new_ones(size, 1) if counted is None else counted[:, None].to(user.dtype)
    weights = weights / (groups * weights.sum())
    run = min(size, max(_LEAST_RUN, _tile(user) // count))
    stack = max(1, _tile(user) // (run * count))
    total = user.new_zeros(())
    for g, r in product(range(0, groups, stack), range(0, size, run)):
        some = slice(g, g + stack)
        rows = slice(r, r + run)
        users = units[0][some, rows]
        positives = units[1][some, rows]
        negatives = units[2][some]
        own = (users * positives).sum(2, keepdim=True) / temperature
        logits = torch.bmm(users / temperature, negatives.mT)
        if skipped is not None:
            logits.scatter_(2, skipped[rows, None].expand_as(own), -torch.inf)
        if counted is not None:
            logits.masked_fill_(~counted, -torch.inf)
        top = torch.maximum(logits.amax(2, keepdim=True), own)
        others = logits.sub_(top).exp_().sum(2, keepdim=True)
        partition = others + (own - top).exp()
        total += ((partition.log() + top - own) * weights[rows]).sum()
        share = weights[rows] / (partition * temperature)
        on_user[some, rows] = (torch.bmm(logits, negatives) - positives * others) * share
        on_positive[some, rows] = users * (share * -others)
        on_negative[some].baddbmm_(logits.mT, users * share)
    return total, *map(_through_units, on_units, units, inverses)


def uniformity_loss(x: Tensor) -> tuple[Tensor, ...]:
    """``log mean exp(-2 |a - b|^2)`` over the pairs of two or more unit rows, and its gradient."""
    unit, inverse = _units(x)
    bias = -2 * unit.square().sum(1)
    on_units = torch.empty_like(x)
    run = max(1, _tile(x) // len(x))
    total = x.new_zeros(())
    for r in range(0, len(x), run):
        rows = slice(r, r + run)
        closeness = torch.addmm(bias, unit[rows], unit.T, alpha=4).add_(bias[rows, None]).exp_()
        closeness.diagonal(r).zero_()
        total += closeness.sum()
        torch.mm(closeness, unit, out=on_units[rows])
    # A pair is in the total twice, and each time its exponent has the slope 4.
    gradient = _through_units(on_units.mul_(8 / total), unit, inverse)
    return (total / (len(x) * (len(x) - 1))).log(), gradient


def _units(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows at unit length, and the factor that took each there."""
    inverse = x.norm(dim=-1, keepdim=True).clamp_(min=LEAST_NORM).reciprocal_()
    return x * inverse, inverse


def _through_units(gradient: Tensor, unit: Tensor, inverse: Tensor) -> Tensor:
    """The gradient of the rows, given that of their units, which it overwrites."""
    along = (gradient * unit).sum(-1, keepdim=True)  # a cosine ignores changes of length
    return gradient.addcmul_(unit, along, value=-1).mul_(inverse)


def _tile(like: Tensor) -> int:
    return _TILE if like.is_cpu else _TILE << 8
