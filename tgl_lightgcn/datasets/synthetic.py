"""Made-up listeners and records, of any number."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import HeteroData, InMemoryDataset

from .._checks import check_count
from .edges import Edges
from .hetero_data import build_data

GENRES = "jazz rock folk soul punk opera techno blues reggae metal disco salsa".split()  # noqa: SIM905
_OWN_TASTE = 0.7
_SECOND_TASTE = 0.2  # the rest of a user's items come from anywhere
_BLOCK = 1 << 21  # edges made at a time, which bounds the memory


class Synthetic(InMemoryDataset):
    """Synthetic data with power-law degrees and planted tastes, in the form of :class:`Gowalla`.

    Item ``jazz-017`` is the 18th most popular jazz record. User ``jazz-fan-004`` mostly plays
    jazz, and some of one other genre. Figures on it say nothing about real data.

    Args:
        num_users: The number of users, each of whom has at least one item.
        num_items: The number of items.
        num_edges: The number of distinct pairs, test edges included. By default 30 for each user.
        test_fraction: The share of each user's items that become test edges. May be 0.
        seed: The same seed gives the same data.
        transform: Applied at every access.

    Example:
        >>> data = Synthetic(num_users=50, num_items=40, num_edges=400)[0]
        >>> data["user"].num_nodes, data["item"].num_nodes
        (50, 40)
    """

    def __init__(
        self,
        num_users: int = 2000,
        num_items: int = 1200,
        num_edges: int | None = None,
        *,
        test_fraction: float = 0.2,
        seed: int = 0,
        transform: Callable[[HeteroData], HeteroData] | None = None,
    ) -> None:
        super().__init__(transform=transform)
        sizes = check_count(num_users, "num_users", 1), check_count(num_items, "num_items", 1)
        most = max(1, num_items // 2)
        num_edges = num_users * min(30, -(-most // 2)) if num_edges is None else num_edges
        if not num_users <= num_edges <= num_users * most:
            raise ValueError(
                f"num_edges must be from {num_users:,} (one item for each user) to "
                f"{num_users * most:,} (half of all items), not {num_edges:,}."
            )
        random = np.random.default_rng(seed)
        degree = _degrees(random, num_users, num_edges, most)
        train = torch.from_numpy(_pairs(random, degree, num_items))
        test = None
        if test_fraction:
            held = Edges(train, None, sizes).hold_out(test_fraction, seed)
            train, test = train[:, ~held], train[:, held]
        data = build_data(_ids(num_users, "-fan"), _ids(num_items, ""), train, test=test)
        self.data, self.slices = self.collate([data])


def _ids(count: int, infix: str) -> list[str]:
    return [f"{GENRES[n % len(GENRES)]}{infix}-{n // len(GENRES):03d}" for n in range(count)]


def _degrees(random: np.random.Generator, users: int, edges: int, most: int) -> NDArray[np.int64]:
    appetite = 1 + random.pareto(2.0, users)
    degree = np.ones(users, np.int64)
    while missing := edges - degree.sum():
        appetite[degree == most] = 0
        degree = np.minimum(degree + random.multinomial(missing, appetite / appetite.sum()), most)
    return degree


def _pairs(random: np.random.Generator, degree: NDArray[np.int64], items: int) -> NDArray[np.int64]:
    genres = min(len(GENRES), items)
    second_taste = random.integers(genres, size=len(degree))
    end = degree.cumsum()
    pairs = np.empty((2, end[-1]), np.int64)
    for users in np.array_split(np.arange(len(degree)), min(len(degree), end[-1] // _BLOCK + 1)):
        keys = np.empty(0, np.int64)
        missing = degree[users]
        tries = 0
        while missing.any():  # draw again for the repeats, from ever more of the catalogue
            user = np.repeat(users, missing)
            focus = 0.8**tries
            taste = random.random(len(user)) / focus
            genre = np.where(taste < _OWN_TASTE, user % genres, second_taste[user])
            anywhere = taste >= _OWN_TASTE + _SECOND_TASTE
            genre[anywhere] = random.integers(genres, size=anywhere.sum())
            rank = random.random(len(user)) ** (1 + 1.5 * focus) * -((genre - items) // genres)
            keys = np.sort(np.append(keys, user * items + rank.astype(np.int64) * genres + genre))
            keys = keys[np.append(True, keys[1:] != keys[:-1])]
            missing = degree[users] - np.bincount(keys // items - users[0], minlength=len(users))
            tries += 1
        pairs[:, end[users[-1]] - len(keys) : end[users[-1]]] = np.divmod(keys, items)
    return pairs
