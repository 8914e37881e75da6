"""What is known of the items besides their users: titles, tags and content vectors."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from ..._checks import check_type
from ..logs.id_checks import check_zeros
from ..logs.ids import Vocabulary, cleaned, encode
from ..logs.pairs import Array, Pairs
from ..logs.read.columns import bare_name, candidates, listed
from .arrays import check, padded, units

_TITLES = "title name productname itemname producttitle description"  # the first one found
_TAGS = "tags tag genres genre categories category keywords brand"  # every one found
_VECTORS = "vector embedding"
_BETWEEN_TAGS = r";|,(?!\s*(?i:inc|ltd|llc|corp|co|plc|gmbh)\b(?![-\w]))"  # "Acme, Inc." is one tag


@dataclass(frozen=True, eq=False)
class Catalogue:
    """One entry for each item. An empty text, or a vector of zeros, means that none was given."""

    titles: list[str]
    tags: list[str]  # joined by "|"
    vectors: Array  # [items, D] float32, in any space; D may be 0
    placed: Array  # [items] bool: items with no users, whose embedding comes from their content

    @classmethod
    def blank(cls, count: int) -> "Catalogue":
        return cls([""] * count, [""] * count, np.zeros((count, 0), "f4"), np.zeros(count, bool))

    def grown(self, count: int) -> "Catalogue":
        more = [""] * (count - len(self.titles))
        arrays = padded(self.vectors, count), padded(self.placed, count)
        return Catalogue(self.titles + more, self.tags + more, *arrays)

    def subset(self, items: Array) -> "Catalogue":
        titles = list(compress(self.titles, items))
        tags = list(compress(self.tags, items))
        return Catalogue(titles, tags, self.vectors[items], self.placed[items])

    def overlaid(self, rows: Array, new: "Catalogue") -> "Catalogue":
        """Replace the content of the items at ``rows`` with the cells that ``new`` fills."""
        titles = list(self.titles)
        tags = list(self.tags)
        vectors = self.vectors
        for row, title, own_tags in zip(rows.tolist(), new.titles, new.tags, strict=True):
            titles[row], tags[row] = title or titles[row], own_tags or tags[row]
        if (given := new.vectors.any(1)).any():
            if vectors.shape[1] not in (0, width := new.vectors.shape[1]):
                raise ValueError(
                    f"These vectors have {width} values, and earlier ones have {vectors.shape[1]}."
                )
            vectors = padded(vectors, width, axis=1)
            vectors[rows[given]] = new.vectors[given]
        return replace(self, titles=titles, tags=tags, vectors=vectors)

    @cached_property
    def tag_table(self) -> tuple[Pairs, list[str]]:
        """Each item's tags as a row of positions, and the tags in lower case."""
        return _token_table([set(tags.casefold().split("|")) - {""} for tags in self.tags])

    def tf_idf(self) -> tuple[Pairs, int]:
        """Each item's distinct words and tags as a row of unit length, and their total number."""
        words = (re.findall(r"\w+", title.casefold()) for title in self.titles)
        tags = (re.findall(r"\|[^|]+", f"|{tags.casefold()}") for tags in self.tags)
        rows, tokens = _token_table([{*a, *b} for a, b in zip(words, tags, strict=True)])
        idf = (1 + np.log((1 + len(rows)) / (1 + np.bincount(rows.item))))[rows.item]
        weight = idf / np.sqrt(np.bincount(rows.users(), idf**2))[rows.users()]
        return replace(rows, weight=weight.astype(np.float32)), len(tokens)

    def centred_vectors(self) -> Array:
        """The vectors less their mean, at unit length. A text model's have much in common."""
        given = self.vectors.any(1, keepdims=True)
        mean = self.vectors.sum(0) / np.float32(max(1, given.sum()))
        return units((self.vectors - mean) * given)

    def check(self, num_items: int) -> None:
        check("catalogue.vectors", self.vectors, np.float32, num_items, None)
        check("catalogue.placed", self.placed, np.bool_, num_items)
        if not len(self.titles) == len(self.tags) == num_items:
            raise ValueError("the catalogue must have a title and tags for each item")


def parse_item_table(
    frame: pd.DataFrame, known: Vocabulary, reading: dict[str, Any] | None
) -> tuple[Vocabulary, Catalogue]:
    """The ids and the content in a table of items, for a model with these ids and this reading.

    An item with several rows has the tags of all of them, and the last title and vector.
    """
    check_type(frame, "items", pd.DataFrame, "a pandas DataFrame")
    if frame.index.name is not None and frame.index.name not in frame:
        frame = frame.reset_index()
    rows, items = _key(frame, known, reading or {})
    frame = frame[rows >= 0]
    rows = rows[rows >= 0]
    title_columns = _columns_named(frame, _TITLES)[:1]
    tag_columns = _columns_named(frame, _TAGS)
    vectors = _vectors(frame, rows, items)
    if not (title_columns or tag_columns or vectors.size):
        raise ValueError(
            "The table of items needs a column called title, tags or vector, and has "
            f"{listed(list(frame))}."
        )
    titles = [""] * len(items)
    for column in title_columns:
        for row, text in zip(rows, column.astype("string").fillna(""), strict=True):
            titles[row] = cleaned(text) or titles[row]
    tags: list[list[str]] = [[] for _ in titles]
    for column in tag_columns:
        has_bars = bare_name(column.name) == "brand" or any("|" in str(cell) for cell in column)
        for row, cell in zip(rows, column, strict=True):
            tags[row] += _parts(cell, r"\|" if has_bars else _BETWEEN_TAGS)
    joined = ["|".join(dict.fromkeys(own)) for own in tags]
    return items, Catalogue(titles, joined, vectors, np.zeros(len(items), bool))


def _key(
    frame: pd.DataFrame, known: Vocabulary, reading: dict[str, Any]
) -> tuple[Array, Vocabulary]:
    """The encoded ids. Of the columns that could hold them, it is the one with most known ids."""
    columns = list(frame)
    names = reading.get("first_columns", {}).get("item"), None, "id"
    found = dict.fromkeys(x for name in names for x in candidates(columns, "item", name))
    keys = [encode(frame[name], missing=reading.get("missing")) for name in found]
    if not (keys := [key for key in keys if len(key[1])]):
        raise ValueError(
            "The table of items has no row with an id. It needs a column called 'item' or 'id', "
            f"and has {listed(columns)}."
        )
    rows, items = max(keys, key=lambda key: (known.find(key[1].ids) >= 0).sum())
    if reading.get("check_ids", True):
        check_zeros(known, items)
    return rows, items


def _token_table(bags: list[set[str]]) -> tuple[Pairs, list[str]]:
    flat = np.array([token for bag in bags for token in sorted(bag)], object)
    codes, tokens = pd.factorize(flat, sort=True)
    return Pairs(np.cumsum([0, *map(len, bags)], dtype=np.int64), codes.astype(np.int32)), [*tokens]


def _columns_named(frame: pd.DataFrame, names: str) -> list[pd.Series]:
    return [frame[x] for name in names.split() for x in candidates(list(frame), "item", name)]


def _vectors(frame: pd.DataFrame, rows: Array, items: Vocabulary) -> Array:
    """The content vectors, from one column of lists or from the columns ``e0``, ``e1``, ..."""
    whole = _columns_named(frame, _VECTORS)
    cells = whole[0] if whole else frame.filter(regex=r"^e\d+$").to_numpy()
    vectors = np.zeros((len(items), 0), np.float32)
    for row, cell in zip(rows, cells, strict=True):
        try:
            if parts := _parts(cell, r"[\s,;|]"):
                vectors = vectors if vectors.size else padded(vectors, len(parts), axis=1)
                vector = np.array(parts, np.float32)
                check("it", vector, np.float32, vectors.shape[1])
                vectors[row] = vector
        except ValueError as error:
            raise ValueError(f"The vector of item {str(items.ids[row])!r}: {error}.") from error
    return vectors


def _parts(cell: Any, separator: str) -> list[str]:
    """The entries of a list, or of a list that was saved as text."""
    if is_list_like(cell):
        parts = cell.tolist() if hasattr(cell, "tolist") else cell
        return [str(part) for part in parts if pd.isna(part) is not True]
    parts = [] if pd.isna(cell) else re.split(separator, cleaned(str(cell)))
    return list(filter(None, (part.strip(" \t[]'\"") for part in parts)))
