"""The losses on cosines, forward and backward."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tgl_lightgcn import kernels, nn

from .peers import WIDTH
from .timing import race

_TEMPERATURE, _NEGATIVES = 0.15, 256
Loss = Callable[..., Tensor]


def losses(options: Namespace) -> dict[str, Any]:
    """Milliseconds for each loss: ours, the plain-torch back end's, and its formula's."""
    batch, runs = (50, 1) if options.quick else (2048, 64)
    table, groups = (batch, WIDTH), (runs, _NEGATIVES, WIDTH)
    in_torch = kernels.Backend()

    def tiled_softmax(*parts: Tensor) -> object:
        grouped = (part.view(runs, -1, WIDTH) for part in parts)
        return in_torch.softmax_loss(*grouped, _TEMPERATURE, None)

    def tiled_info_nce(a: Tensor, b: Tensor) -> object:
        return in_torch.softmax_loss(
            a[None], b[None], b[None], _TEMPERATURE, torch.arange(len(a), device=a.device)
        )

    cases = {
        "softmax": (
            [(runs * _NEGATIVES, WIDTH)] * 2 + [groups],
            partial(nn.softmax_loss, temperature=_TEMPERATURE),
            tiled_softmax,
            _softmax,
        ),
        "info_nce": (
            [table, table],
            partial(nn.info_nce, temperature=_TEMPERATURE),
            tiled_info_nce,
            _info_nce,
        ),
        "uniformity": ([table], nn.uniformity_loss, None, _uniformity),
    }
    found = {}
    for name, (shapes, ours, tiled, formula) in cases.items():
        inputs = [torch.randn(s, device=options.device, requires_grad=True) for s in shapes]
        torch.testing.assert_close(ours(*inputs), formula(*inputs), rtol=1e-4, atol=1e-4)
        calls = {
            "ours": partial(_both_passes, ours, inputs),
            "autograd": partial(_both_passes, formula, inputs),
        }
        if tiled:  # the uniformity loss has no kernel: ours is that form
            calls["torch in tiles"] = partial(tiled, *(part.detach() for part in inputs))
        found[name] = race(calls, options.rounds, options.burst / 4)
    return found


def _both_passes(loss: Loss, inputs: list[Tensor]) -> object:
    return torch.autograd.grad(loss(*inputs), inputs)


def _softmax(user: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    user, positive, negative = (F.normalize(part, dim=-1) for part in (user, positive, negative))
    others = (user.view(len(negative), -1, WIDTH) @ negative.mT).flatten(0, 1)
    logits = torch.cat([(user * positive).sum(1, keepdim=True), others], 1) / _TEMPERATURE
    return -logits.log_softmax(1)[:, 0].mean()


def _info_nce(a: Tensor, b: Tensor) -> Tensor:
    logits = F.normalize(a) @ F.normalize(b).T / _TEMPERATURE
    return F.cross_entropy(logits, torch.arange(len(a), device=a.device))


def _uniformity(x: Tensor) -> Tensor:
    return torch.pdist(F.normalize(x)).square().mul(-2).exp().mean().log()
