"""Seeded batches of positives and negatives, drawn on the edges' device."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .._checks import NOT_NEGATIVE, check_count, one_of
from ..datasets.edges import Edges
from ..graph.cache import prepare
from ..graph.checks import NumNodes, check_finite, check_nodes, sides
from ..graph.derived import seen_pairs
from ..graph.graph import Graph, edge_vector
from ..kernels import backend, index_dtype

_CACHED_SUMS = 1 << 22  # a search in more running sums than these waits for memory

# Sums of floats are taken on the CPU in this file: on a GPU they differ from run to run.


class Batch(NamedTuple):
    """Users ``[B]``, their positive items ``[B]``, and negative items ``[B or groups, n]``.

    Example:
        >>> Batch(torch.tensor([1]), torch.tensor([0]), torch.tensor([[2]])).rows(num_users=10)
        (tensor([1]), tensor([10]), tensor([12]))
    """

    user: Tensor
    positive: Tensor
    negative: Tensor

    def rows(self, num_users: int) -> tuple[Tensor, Tensor, Tensor]:
        """The three as vectors of rows, in a table that holds ``num_users`` users first.

        In one set of nodes, that is 0.
        """
        return self.user, self.positive + num_users, self.negative.flatten() + num_users


@dataclass(frozen=True)
class Negatives:
    """The negatives that a loss wants, as its attribute ``negatives``.

    Args:
        count: How many each positive is compared with, which may be 0. They are uniform among the
            items that its user has not seen, and come as ``[B, count, F]``, or ``[B, F]`` for one.
        shared: Whether each run of ``count`` positives shares its negatives instead, seen or not.
            They come as ``[runs, count, F]``. That many cost as much as one for each positive.
        power: Shared negatives are drawn by their degree to this power.

    Example:
        >>> Negatives(256, shared=True, power=0.75)
        Negatives(count=256, shared=True, power=0.75)
    """

    count: int = 1
    shared: bool = False
    power: float = 0.0

    def __post_init__(self) -> None:
        check_count(self.count, "count", 1 if self.shared else 0)
        if self.power and not self.shared:
            raise ValueError("power applies to shared negatives only. Set shared=True.")


class Sampler:
    """Draws as many positives an epoch as there are distinct edges.

    Each pass over it, as in ``for batch in sampler``, is the next epoch.

    By default each positive gets ``negatives`` items of its own, uniform among those that its user
    has not seen. A user who has seen everything has none, and is left out.

    With ``shared_by``, each run of that many positives shares ``negatives`` items, drawn by
    ``degree ** power`` whether seen or not. Batches are rounded up to whole runs.

    Args:
        edge_index: ``[2, edges]``, from user to item, or a :class:`Graph` of them.
        num_nodes: ``(users, items)``, or the count of one set of nodes, in which no node is its own
            negative unless they are shared.
        batch_size: Positives in a batch.
        by: ``"user"``, as the authors: a uniform user, then one of their items. Or ``"edge"``:
            every edge once, in random order.
        negatives: The number of negatives for each positive or run.
        shared_by: The length of a run.
        power: See above. Needs ``shared_by``.
        edge_weight: ``[edges]``. With ``by="edge"``, edges are drawn in proportion to these
            weights, with replacement.
        seed: With the epoch's number, fixes its batches.

    Example:
        >>> sampler = Sampler(torch.tensor([[0, 0], [0, 2]]), (1, 3), by="edge")
        >>> next(iter(sampler)).negative.tolist()  # the one item that the user has not seen
        [[1], [1]]
    """

    def __init__(
        self,
        edge_index: Tensor | Graph,
        num_nodes: NumNodes,
        batch_size: int = 2048,
        *,
        by: str = "user",
        negatives: int = 1,
        shared_by: int | None = None,
        power: float = 0.0,
        edge_weight: Tensor | None = None,
        seed: int = 0,
    ) -> None:
        self.num_nodes = num_nodes = check_nodes(num_nodes)
        self.shared = shared_by is not None
        if power and not self.shared:
            raise ValueError("power applies to shared negatives only. Set shared_by.")
        if edge_weight is not None and by != "edge":
            raise ValueError("edge_weight cannot apply to by='user'. Set by='edge'.")
        NOT_NEGATIVE.check(power, "power")
        self._by = one_of("user", "edge").check(by, "by")
        self._num_items = sides(num_nodes)[1]
        self._next_epoch = 0
        self._seed = check_count(seed, "seed", 0, 2**63 - 1)
        self._negatives = check_count(negatives, "negatives", 1 if self.shared else 0)
        self._batch_size = check_count(batch_size, "batch_size", 1)
        run = check_count(shared_by, "shared_by", 1) if self.shared else 1
        self._run = min(run, self._batch_size)
        self._batch_size += -self._batch_size % self._run

        given = edge_index if isinstance(edge_index, Graph) else Graph(edge_index, None, num_nodes)
        self._device = given.index.device
        graph = prepare(given, None, num_nodes, self._device)
        self._liked = graph.distinct_targets()  # each user's items
        self.seen = seen_pairs(graph).distinct_targets()  # for the library's use
        self._degree = self._liked.rowptr.diff()
        self._unseen = self._num_items - self.seen.rowptr.diff()
        if negatives and not self.shared:
            self._degree *= self._unseen > 0
        # The edges that can be drawn are numbered user by user. These are each user's first.
        self._start = F.pad(self._degree.cumsum(0), (1, 0))
        self._count = int(self._start[-1])
        self._users = self._degree.nonzero().view(-1)
        if self._count == 0:
            raise ValueError(
                "There is nothing to learn: no user has both a seen and an unseen item."
            )
        self._summed_weights = None
        if edge_weight is not None:
            self._summed_weights = self._sum_weights(graph, edge_weight)
        counts = torch.bincount(graph.index[1], minlength=self._num_items)
        shares = counts.clamp(min=1).double() / counts.max()  # no power of these overflows
        self._popularity = shares.pow(power).cpu().cumsum(0).to(self._device)
        self._log_q = (power * shares.log() - self._popularity[-1].log()).float()

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return math.ceil(self._count / self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        self._next_epoch += 1
        return self.epoch(self._next_epoch - 1)

    def set_epoch(self, number: int) -> None:
        """Make the next pass the epoch ``number``, which counts from 0, as after a resume."""
        self._next_epoch = check_count(number, "number")

    def log_q(self) -> Tensor:
        """Each item's log-probability of being drawn as a negative, ``[items]``.

        Where negatives are not shared, it is the same for all: a user's seen items are ignored.
        """
        return self._log_q.clone()

    def epoch(self, number: int) -> Iterator[Batch]:
        """The batches of one epoch, which are the same whenever it is asked for."""
        count = self._count
        device = self._device
        random = torch.Generator(device).manual_seed(derived_seed(self._seed, number))
        if self._by == "edge" and self._summed_weights is None:
            order = torch.randperm(count, generator=random, device=device, dtype=index_dtype(count))
        for first in range(0, count, self._batch_size):
            size = min(self._batch_size, count - first)
            size += -size % self._run
            if self._by == "user":
                user = self._users[self._below(len(self._users), (size,), random)]
                nth = self._below(self._degree[user], (size,), random)
            else:
                if self._summed_weights is not None:
                    edge = _draw(self._summed_weights, (size,), random)
                else:
                    edge = order[torch.arange(first, first + size, device=device) % count].long()
                user = torch.searchsorted(self._start, edge, right=True) - 1
                nth = edge - self._start[user]
            positive = self._liked.col[self._liked.rowptr[user] + nth].long()
            yield Batch(user, positive, self._draw_negatives(user, random))

    def _draw_negatives(self, user: Tensor, random: torch.Generator) -> Tensor:
        shape = (len(user) // self._run, self._negatives)
        if self.shared:
            return _draw(self._popularity, shape, random)
        nth = self._below(self._unseen[user, None], shape, random)
        return backend(self.seen.value).nth_absent(self.seen, user, nth)

    def _sum_weights(self, graph: Graph, weight: Tensor) -> Tensor:
        """The running sum of the weights of the edges that can be drawn. Repeats add up."""
        weight = edge_vector(weight, graph.num_edges, self._device, "edge_weight")
        check_finite(weight, "edge_weight", non_negative=True)
        given = Edges(graph.index, None, self.num_nodes)
        user = self._liked.entry_rows()
        can_be_drawn = (self._degree > 0)[user].cpu()
        place = torch.searchsorted(user.mul_(self._num_items).add_(self._liked.col), given.keys())
        del user
        sums = torch.bincount(place.cpu(), weight.detach().double().cpu())
        sums = sums[can_be_drawn].cumsum_(0).to(self._device)
        if not sums[-1]:
            raise ValueError("edge_weight is 0 for every edge that could be drawn.")
        return sums

    def _below(
        self, bound: Tensor | int, shape: tuple[int, ...], random: torch.Generator
    ) -> Tensor:
        return torch.randint(2**62, shape, generator=random, device=self._device) % bound


def sampler_for(
    graph: Graph, time: Tensor | None, size: int, by: str, negatives: Negatives, seed: int
) -> Sampler:
    """The sampler for ``Config.sample_by``. Unless that is "user", recent edges are drawn more."""
    weight = graph.weight if by == "weight" else None
    if time is not None and by != "user":
        recency = _recency_weights(Edges(graph.index, None, graph.num_nodes, time))
        weight = recency if weight is None else recency * weight
    return Sampler(
        graph,
        graph.num_nodes,
        size,
        by="user" if by == "user" else "edge",
        negatives=negatives.count,
        shared_by=negatives.count if negatives.shared else None,
        power=negatives.power,
        edge_weight=weight,
        seed=seed,
    )


def _recency_weights(train: Edges) -> Tensor:
    """1 / sqrt(n) for a user's n-th latest edge, scaled to sum to that user's edge count."""
    user = train.pairs[0].cpu()
    weight = train.recency().float().rsqrt_().cpu()
    scaled = weight * (torch.bincount(user) / torch.bincount(user, weight))[user]
    return scaled.to(train.pairs.device)


def _draw(summed_weights: Tensor, shape: tuple[int, ...], random: torch.Generator) -> Tensor:
    point = torch.rand(shape, generator=random, device=random.device, dtype=torch.float64)
    point *= summed_weights[-1]
    if len(summed_weights) < _CACHED_SUMS or not point.is_cpu:
        return torch.searchsorted(summed_weights, point)
    point, order = point.sort()  # searches in order read the same cache lines, for the same result
    return order.scatter(-1, order, torch.searchsorted(summed_weights, point))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed what a model draws, such as dropout, and restore the caller's generators."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.cuda.device(device) if gpus else nullcontext():
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def derived_seed(*parts: int) -> int:
    """An independent seed for each tuple of numbers."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])
