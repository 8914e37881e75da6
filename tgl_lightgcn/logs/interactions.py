"""Who used what, in your own ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .filters import Table, usable_rows
from .ids import given
from .read.columns import IDS, Roles
from .read.paths import Paths, as_list
from .rows import Rows
from .splits import hold_out_last, hold_out_random, shares_pair
from .times import Times, moment
from .values import Floats

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


class Interactions:
    """A log of user-item pairs. Make one with :meth:`read` or a ``from_`` method.

    ``len(log)`` is the number of distinct pairs.

    Attributes:
        columns: The column that was taken for each of user, item, rating, time and weight.
        left_out: The number of rows left out, by reason.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"user": list("aabb"), "item": list("xyyz"), "day": [1, 2, 1, 3]})
        >>> log = Interactions.from_frame(frame, time="day")
        >>> log
        Interactions(users=2, items=3, pairs=4)
        >>> train, test = log.split("last")
        >>> test.to_frame().values.tolist()
        [['a', 'y'], ['b', 'z']]
    """

    def __init__(self, rows: Rows) -> None:
        if not isinstance(rows, Rows):
            raise TypeError("Use Interactions.read(path) or Interactions.from_frame(frame).")
        self.rows = rows
        self.columns: dict[str, Any] = {}
        self.left_out: dict[str, int] = {}
        self.split_by: str | None = None  # the kind of split that it is a half of
        self.reading: dict[str, Any] = {}  # the options that it was read with, fit for JSON

    @classmethod
    def read(
        cls,
        path: Paths,
        *,
        user: str | None = None,
        item: str | None = None,
        rating: str | None = None,
        time: str | None = None,
        weight: str | None = None,
        min_rating: float | None = None,
        count_repeats: bool = False,
        core: int = 1,
        format: str | None = None,
        columns: Sequence[str] | None = None,
        encoding: str = "utf-8",
        time_format: str | None = None,
    ) -> "Interactions":
        """Read one file or many as one log. Ids are text, as they stand in it.

        Args:
            path: A file, a folder, a glob, a zip, or a list of these. A file is CSV with any usual
                separator, Parquet, JSON Lines, ``user item item ...`` lines or MovieLens' ratings,
                and may be compressed.
            user: The users' column. This and the next three are found by their usual names.
            item: The items' column.
            rating: The column that ``min_rating`` reads.
            time: The column that :meth:`split` reads.
            weight: A column of edge weights.
            min_rating: Leave out rows with a lower rating.
            count_repeats: Whether a repeated pair weighs as the sum of its rows. Otherwise it
                counts once, with its largest weight.
            core: Keep only users and items with this many partners among those kept.
            format: ``"csv"``, ``"parquet"``, ``"jsonl"`` or ``"lists"``, if the file does not show.
            columns: The names of the columns of a CSV file that has no header.
            encoding: The encoding of a text file.
            time_format: The ``strptime`` format of the time column, where it does not show.
        """
        from .read.files import Spelling, read_files  # noqa: PLC0415

        roles = _roles(min_rating, user=user, item=item, rating=rating, time=time, weight=weight)
        paths, names = as_list(path), None if columns is None else list(columns)
        table = read_files(paths, roles, Spelling(format, names, encoding, time_format))
        try:
            log = cls._from_table(table, min_rating, count_repeats, core)
        except ValueError as error:
            raise ValueError(f"{paths[0]}{' ...' * (len(paths) > 1)}: {error}") from error
        log._record(**roles.named, columns=names, time_format=time_format)
        return log

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        user: Any = None,
        item: Any = None,
        *,
        rating: Any = None,
        time: Any = None,
        weight: Any = None,
        min_rating: float | None = None,
        count_repeats: bool = False,
        core: int = 1,
        time_format: str | None = None,
    ) -> "Interactions":
        """As :meth:`read`, from a DataFrame. Integer ids stay integers, and others become text."""
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"frame must be a pandas DataFrame, not a {type(frame).__name__}.")
        roles = _roles(min_rating, user=user, item=item, rating=rating, time=time, weight=weight)
        chosen = roles.choose(list(frame.columns))
        cells = frame[list(chosen.values())].set_axis(list(chosen), axis=1).reset_index(drop=True)
        times = Times(chosen["time"], cells.pop("time"), time_format) if "time" in chosen else None
        log = cls._from_table(
            Table(cells, times, chosen, Counter()), min_rating, count_repeats, core
        )
        names = {role: str(name) for role, name in roles.named.items() if name is not None}
        log._record(**names, time_format=time_format)
        return log

    @classmethod
    def from_scipy(
        cls,
        matrix: Any,
        user_ids: Iterable[Any] | None = None,
        item_ids: Iterable[Any] | None = None,
        *,
        weighted: bool = False,
    ) -> "Interactions":
        """From a sparse ``[users, items]`` matrix's non-zero entries. Ids default to positions."""
        if not hasattr(matrix, "tocoo"):
            raise TypeError(f"matrix must be a SciPy sparse matrix, not a {type(matrix).__name__}.")
        coo = matrix.tocsr().tocoo()  # by way of CSR, which sums repeated entries
        values = coo.data.astype(np.float32)
        if not (values >= 0).all():
            raise ValueError("matrix holds negative values or NaN. Keep only what users liked.")
        pairs, values = np.stack([coo.row, coo.col])[:, values > 0], values[values > 0]
        users = range(coo.shape[0]) if user_ids is None else user_ids
        items = range(coo.shape[1]) if item_ids is None else item_ids
        return cls._from_pairs(pairs, values if weighted else None, coo.shape, users, items)

    @classmethod
    def from_hetero_data(cls, data: "HeteroData", *, test: bool = False) -> "Interactions":
        """From a data set's training edges or, with ``test``, from its test edges."""
        from .hetero import read_edges, read_ids  # noqa: PLC0415

        pairs, weight, num_nodes = read_edges(data, test=test)
        weights = None if weight is None else weight.cpu().double().numpy()
        return cls._from_pairs(pairs.cpu().numpy(), weights, num_nodes, *read_ids(data))

    def to_hetero_data(self, test: "Interactions | None" = None) -> "HeteroData":
        """These pairs as training edges, with the other half of a :meth:`split` as test edges."""
        from .hetero import build_data  # noqa: PLC0415

        if test is not None and (test.user_ids, test.item_ids) != (self.user_ids, self.item_ids):
            raise ValueError("test has other ids. Take both halves from one split().")
        held = None if test is None else test.rows.to_pairs().edge_index()
        pairs = self.rows.to_pairs()
        weight = None if pairs.weight is None else pairs.weight.copy()
        return build_data(self.user_ids, self.item_ids, pairs.edge_index(), weight, held)

    def to_frame(self) -> pd.DataFrame:
        """The distinct pairs, as ``user``, ``item`` and, if there is one, ``weight``."""
        pairs = self.rows.to_pairs()
        (user, item), weight = pairs.edge_index(), pairs.weight
        frame = pd.DataFrame({"user": self.rows.users.ids[user], "item": self.rows.items.ids[item]})
        return frame if weight is None else frame.assign(weight=weight.copy())

    def split(
        self,
        by: str = "random",
        *,
        fraction: float | None = None,
        at: Any = None,
        seed: int = 0,
        time_format: str | None = None,
        keep_repeats: bool = False,
    ) -> tuple["Interactions", "Interactions"]:
        """``(train, test)``, which share their ids and, by default, no pair.

        Args:
            by: ``"random"``: a ``fraction`` of each user's items. ``"last"``: the item that each
                user came to last. In both, a user keeps at least one. ``"time"``: all from
                ``at`` on.
            fraction: By default 0.2.
            at: A date, a time, or a number in the manner of the time column.
            seed: Fixes the random choice, and the choice between equal times.
            time_format: The ``strptime`` format of the time column and of ``at``. By default,
                the one that the log was read with.
            keep_repeats: Whether the test part may hold pairs that were seen in training, as
                when a customer buys again. ``"last"`` then holds out each user's latest row.
        """
        if by not in ("random", "last", "time"):
            raise ValueError(f"by must be 'random', 'last' or 'time', not {by!r}.")
        if (at is None) == (by == "time") or (fraction is not None and by != "random"):
            raise ValueError(
                "by='time' needs at=, which fits no other; fraction= fits 'random' only."
            )
        if keep_repeats and by == "random":
            raise ValueError("keep_repeats needs a split by time: by='last' or by='time'.")
        time_format = time_format or self.reading.get("time_format")
        edges = self.rows.user, self.rows.item, self.rows.num_nodes
        if by == "random":
            later = tested = hold_out_random(*edges, 0.2 if fraction is None else fraction, seed)
        elif by == "last":
            time = self._every_time(time_format)
            later = tested = hold_out_last(*edges, time, seed, keep_repeats)
        else:
            time = self._every_time(time_format)
            later = time >= moment(at, time, time_format)
            tested = later if keep_repeats else ~shares_pair(*edges, ~later)
        if later.all() or not tested.any():
            raise ValueError(
                f"This split would hold out {'all' if later.all() else 'none'} of the pairs."
            )
        times = self.rows.times and replace(self.rows.times, format=time_format)
        timed = replace(self.rows, times=times)
        train, test = (Interactions(timed.where(rows)) for rows in (~later, tested))
        for part in (train, test):
            part.columns, part.split_by = self.columns, by
            part._record(**{**self.reading, "time_format": time_format})
        if repeats := int((later & ~tested).sum()):
            test.left_out = {"repeat of a training pair": repeats}
        return train, test

    @property
    def user_ids(self) -> list[Any]:
        """The users, in the order of their positions in :meth:`to_hetero_data`."""
        return self.rows.users.ids.tolist()

    @property
    def item_ids(self) -> list[Any]:
        """The items, likewise."""
        return self.rows.items.ids.tolist()

    def __len__(self) -> int:
        return len(self.rows.to_pairs().item)

    def __repr__(self) -> str:
        users, items = self.rows.num_nodes
        left_out = f", left_out={self.left_out}" if self.left_out else ""
        return f"Interactions(users={users}, items={items}, pairs={len(self)}{left_out})"

    def _seconds(self, time_format: str | None = None) -> Floats | None:
        return self.rows.seconds(time_format)  # TEMPORARY

    _events = property(lambda self: self.rows)  # TEMPORARY
    _reading = property(lambda self: self.reading)  # TEMPORARY
    _split_by = property(lambda self: self.split_by)  # TEMPORARY

    def compact(self) -> "Interactions":
        """This log without the ids that none of its rows has, as after a split."""
        log = copy(self)
        log.rows = self.rows.compact()
        return log

    def _every_time(self, time_format: str | None) -> Floats:
        if (time := self._seconds(time_format)) is None:
            raise ValueError("This split needs a time column. Name it with time= (--time-column).")
        if missing := int(np.isnan(time).sum()):
            raise ValueError(f"{missing:,} rows have no time. Correct them, or split at random.")
        return time

    def _record(self, **options: Any) -> None:
        self.reading |= {name: value for name, value in options.items() if value is not None}

    @classmethod
    def _from_table(
        cls, table: Table, min_rating: float | None, count_repeats: bool, core: int
    ) -> "Interactions":
        if isinstance(core, bool) or not hasattr(core, "__index__"):
            raise TypeError(f"core must be a whole number, not {core!r}.")
        if core < 0:
            raise ValueError(f"core must be at least 0, not {core}.")
        log = cls(usable_rows(table, min_rating, count_repeats, core))
        if not count_repeats:
            table.left_out["repeated pair"] = len(log.rows.user) - len(log)
        log.columns, log.left_out = table.columns, dict(+table.left_out)
        if not len(log):
            raise ValueError(f"No interactions are left. Rows left out: {log.left_out or 'none'}.")
        log._record(
            min_rating=None if min_rating is None else float(min_rating),
            count_repeats=bool(count_repeats) or None,
        )
        return log

    @classmethod
    def _from_pairs(
        cls,
        pairs: Any,
        weight: Any,
        counts: Sequence[int],
        users: Iterable[Any],
        items: Iterable[Any],
    ) -> "Interactions":
        if weight is not None:
            weight = weight.astype(np.float64).reshape(-1)
            if not (np.isfinite(weight) & (weight >= 0)).all():
                raise ValueError("edge_weight must be finite, and not negative.")
        ids = given(users, counts[0], "user_ids"), given(items, counts[1], "item_ids")
        user, item = pairs.astype(np.int64)
        return cls(Rows(*ids, user, item, weight))


def _roles(min_rating: float | None, **named: Any) -> Roles:
    return Roles(named, IDS if min_rating is None else (*IDS, "rating"))
