"""Losses as users write them."""

import torch
import torch.nn.functional as F


def hinge(user, positive, negative):
    return (1 + (user * (negative - positive)).sum(1)).relu().mean()


class Learned(torch.nn.Module):
    """BPR with a learned margin, which starts at random."""

    def __init__(self, weight=1.0):
        super().__init__()
        self.weight, self.margin = weight, torch.nn.Parameter(torch.rand(()))

    def forward(self, user, positive, negative):
        gap = (user * (negative - positive)).sum(1)
        return self.weight * F.softplus(gap + self.margin).mean() + (self.margin - 1).square()
