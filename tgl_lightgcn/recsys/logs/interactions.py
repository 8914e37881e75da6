"""Who used what, in your own ids."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..._checks import check_type, one_of
from . import splits
from .filters import select_rows
from .id_checks import check_zeros
from .ids import checked_ids
from .read.paths import Paths, as_list
from .reading import Reading, Table, frame_table
from .rows import Rows, compact
from .values import Mask, warn

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData


@dataclass(eq=False)
class Interactions:
    """A log of user-item pairs. Make one with :meth:`read` or a ``from_`` method.

    ``len(log)`` is the number of distinct pairs. With kinds of event, it counts the targets.

    Attributes:
        columns: The columns that were used, by their role, such as user, item, time or rating.
        unused: The other columns.
        left_out: The number of rows left out, by reason.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"user": list("aabb"), "item": list("xyyz"), "day": [1, 2, 1, 3]})
        >>> log = Interactions.from_frame(frame, time="day")
        >>> len(log), log.columns
        (4, {'user': 'user', 'item': 'item', 'time': 'day'})
        >>> train, test = log.split("last")
        >>> test.to_frame().values.tolist()
        [['a', 'y'], ['b', 'z']]
    """

    rows: Rows  # the targets
    events: dict[str, Rows] = field(default_factory=dict)  # evidence, in the vocabularies of rows
    disliked: Rows | None = None  # the low ratings, in their own vocabularies
    columns: dict[str, Any] = field(default_factory=dict)
    unused: list[Any] = field(default_factory=list)
    left_out: dict[str, int] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)  # JSON options that read the next log
    split_by: str | None = None  # the kind of split that this log is a half of

    def __post_init__(self) -> None:
        if not isinstance(self.rows, Rows):
            raise TypeError("Use Interactions.read(path) or Interactions.from_frame(frame).")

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
        event: str | None = None,
        target: Any = None,
        missing: Any = None,
        every_row: bool = False,
        check_ids: bool = True,
        first_columns: Mapping[str, str] | None = None,
        first_findings: Mapping[str, Any] | None = None,
    ) -> "Interactions":
        """Read one file or many as one log. Ids are text, as they stand in it.

        A row is a like unless something in it says otherwise: a low rating, a label of 0, a
        negative quantity, an event such as a view or a refund, or the mark of a test part.

        Args:
            path: A file, a folder, a glob, a zip, or a list of these. A file is CSV with any usual
                separator, Parquet, JSON Lines, ``user item item ...`` lines or MovieLens' ratings,
                and may be compressed. Hidden files, ``_SUCCESS`` and a README are passed over.
            user: The users' column. This and the next three are found by their usual names.
            item: The items' column.
            rating: The column of ratings, or ``""`` for none.
            time: The column of times, or ``""`` for none.
            weight: A column of edge weights.
            min_rating: Rows with a lower rating are dislikes: not trained on, and not recommended.
                By default it is half of the scale's top, which is 5, 10 or 100.
            count_repeats: Whether a repeated pair weighs as the sum of its rows. Otherwise it
                counts once, with its largest weight.
            core: Keep only users and items with this many partners among those kept.
            format: ``"csv"``, ``"parquet"``, ``"jsonl"`` or ``"lists"``, if the file does not show.
            columns: The names of the columns of a CSV file that has no header.
            encoding: The encoding of a text file.
            time_format: The ``strptime`` format of the time column, where it does not show.
            event: The column with each row's kind of event, such as view, cart or buy, or ``""``
                for none.
            target: The kind to predict, or a list of kinds; by default the purchases. The other
                rows are evidence: they do not count as seen, and ratings, weights and ``core`` do
                not apply to them.
            missing: Ids that stand for no id, besides usual ones such as ``NULL``. Their rows are
                left out. With ``[]``, only an empty cell is no id.
            every_row: Count every row as a like, unless ``min_rating`` or ``target`` is given.
            check_ids: Whether to refuse ids that look rounded, like lists, or like two spellings
                of one id.
            first_columns: The ``columns`` of an earlier log that this one continues, as
                ``Recommender.reading`` passes them. They are taken where the file has them, and
                the log may be empty.
            first_findings: What was inferred from that log, likewise. It holds for this one too.
        """
        from .read.files import read_log  # noqa: PLC0415

        reading = Reading.of(locals())
        paths = as_list(path)
        table = read_log(paths, reading) or frame_table(pd.DataFrame(), reading)
        try:
            return cls._from_table(table, reading)
        except ValueError as error:
            raise ValueError(f"{paths[0]}{' ...' * (len(paths) > 1)}: {error}") from error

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
        event: Any = None,
        target: Any = None,
        missing: Any = None,
        every_row: bool = False,
        check_ids: bool = True,
        first_columns: Mapping[str, str] | None = None,
        first_findings: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
        encoding: str = "utf-8",
    ) -> "Interactions":
        """As :meth:`read`, from a DataFrame. Integer ids stay integers, and others become text.

        ``columns`` and ``encoding`` change nothing. ``Recommender.reading`` may hold them.
        """
        check_type(frame, "frame", pd.DataFrame, "a pandas DataFrame")
        reading = Reading.of(locals())
        return cls._from_table(frame_table(frame, reading), reading)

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
        coo = matrix.tocsr().tocoo(copy=True)  # by way of CSR, which sums repeated entries
        coo.eliminate_zeros()
        if not (coo.data > 0).all():
            raise ValueError("matrix holds negative values or NaN. Keep only what users liked.")
        return cls._from_pairs(
            (coo.row, coo.col), coo.data if weighted else None, coo.shape, user_ids, item_ids
        )

    @classmethod
    def from_hetero_data(cls, data: "HeteroData", *, test: bool = False) -> "Interactions":
        """From a data set's training edges or, with ``test``, from its test edges."""
        from ...datasets.hetero_data import read_edges, read_ids  # noqa: PLC0415

        pairs, weight, num_nodes = read_edges(data, test=test)
        weights = None if weight is None else weight.cpu().double().numpy()
        return cls._from_pairs(pairs.cpu().numpy(), weights, num_nodes, *read_ids(data))

    def to_hetero_data(self, test: "Interactions | None" = None) -> "HeteroData":
        """These pairs as training edges, and those of ``test`` as test edges.

        ``test`` is the other half of a :meth:`split`, or any other log. Ids that only ``test`` has
        are added after this log's. Each other kind of event becomes an edge type of its own.
        """
        from ...datasets.hetero_data import build_data  # noqa: PLC0415

        users = self.rows.users
        items = self.rows.items
        held = None
        if test is not None:
            users = users.extended(test.rows.users)
            items = items.extended(test.rows.items)
            held = test.rows.renumber(users, items).to_pairs().edge_index()
            if test.rows.users is not self.rows.users:
                self._check_test_part(test)
        pairs = self.rows.to_pairs()
        events = {kind: rows.to_pairs().edge_index() for kind, rows in self.events.items()}
        return build_data(
            users.ids.tolist(),
            items.ids.tolist(),
            pairs.edge_index(),
            copy(pairs.weight),
            held,
            events,
        )

    def to_frame(self) -> pd.DataFrame:
        """The distinct pairs, as ``user``, ``item`` and, if there is one, ``weight``."""
        pairs = self.rows.to_pairs()
        user, item = pairs.edge_index()
        frame = pd.DataFrame({"user": self.rows.users.ids[user], "item": self.rows.items.ids[item]})
        return frame if pairs.weight is None else frame.assign(weight=pairs.weight)

    def split(
        self,
        by: str = "random",
        *,
        fraction: float | None = None,
        at: Any = None,
        seed: int = 0,
        time_format: str | None = None,
        keep_repeats: bool = False,
        until: Any = None,
    ) -> tuple["Interactions", "Interactions"]:
        """``(train, test)``, which share their ids and, by default, no pair.

        Other events and dislikes go to ``train`` unless they may come after what is held out.

        Args:
            by: ``"random"``: a ``fraction`` of each user's items. ``"last"``: the item that each
                user came to last. In both, a user keeps at least one. ``"time"``: all from
                ``at`` on, or else the latest ``fraction`` of the rows.
            fraction: For ``"random"``, by default 0.2.
            at: A date, a time, or a number in the manner of the time column.
            seed: Fixes the random choice, and the choice between equal times.
            time_format: The ``strptime`` format of the time column and of ``at``. By default,
                the one that the log was read with.
            keep_repeats: Whether the test part may hold pairs that were seen in training, as
                when a customer buys again. ``"last"`` then holds out each user's latest row.
            until: For ``"time"``, leave out everything from this time on.
        """
        one_of("random", "last", "time").check(by, "by")
        if by != "time" and (at, until) != (None, None):
            raise ValueError("A split with at= or until= needs by='time'.")
        if (by == "last" and fraction is not None) or (by == "random" and keep_repeats):
            raise ValueError(
                "fraction= needs by='random' or 'time', and keep_repeats= 'last' or 'time'."
            )
        if by == "time" and (at is None) == (fraction is None):
            raise ValueError("by='time' needs at= or fraction=, and not both.")
        log = self
        if time_format is not None:
            log = self._map(
                lambda x: replace(x, times=x.times and x.times.with_format(time_format))
            )
            log.reading = self.reading | {"time_format": time_format}
        if by == "time":
            split = splits.by_time(
                log.rows, at, fraction, until, keep_repeats, log.reading.get("time_format")
            )
        elif by == "last":
            split = splits.by_last(log.rows, seed, keep_repeats)
        else:
            split = splits.at_random(log.rows, 0.2 if fraction is None else fraction, seed)
        if not (split.train.any() and split.test.any()):
            raise ValueError("This split would hold out all or none of the pairs.")
        train = log._part(split.train, split.other_train, by)
        test = log._part(split.test, split.other_test, by)
        if split.repeats:
            test.left_out = {"repeat of a training pair": split.repeats}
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
        facts = (f"{name}={fact}" for name, fact in self.facts().items())
        return f"Interactions({', '.join(facts)})"

    def facts(self) -> dict[str, Any]:
        """The counts, the columns that were used and that were not, and the rows left out."""
        users, items = self.rows.num_nodes
        facts: dict[str, Any] = {"users": users, "items": items, "pairs": len(self)}
        if self.events:
            facts["target"] = self.reading["first_findings"].get("target", [])
            facts["events"] = {kind: len(x.to_pairs().item) for kind, x in self.events.items()}
        return {**facts, "columns": self.columns, "unused": self.unused, "left_out": self.left_out}

    def compact(self) -> "Interactions":
        """This log without the ids that none of its rows has, as after a split."""
        rows, *others = compact(self.rows, *self.events.values())
        return replace(self, rows=rows, events=dict(zip(self.events, others, strict=True)))

    def _map(self, change: Callable[[Rows], Rows], targets: Rows | None = None) -> "Interactions":
        return replace(
            self,
            rows=targets or change(self.rows),
            events={kind: change(rows) for kind, rows in self.events.items()},
            disliked=self.disliked and change(self.disliked),
        )

    def _part(self, targets: Mask, others: Callable[[Rows], Mask], by: str) -> "Interactions":
        part = self._map(lambda rows: rows.where(others(rows)), self.rows.where(targets))
        return replace(part, left_out={}, split_by=by)

    def _check_test_part(self, test: "Interactions") -> None:
        """Check a split that was made elsewhere."""
        train = self.rows
        if test.reading.get("check_ids", True):
            check_zeros(train.users, test.rows.users)
            check_zeros(train.items, test.rows.items)
        known = test.rows.renumber(train.users, train.items).to_pairs()
        if not known.item.size:
            raise ValueError(
                "No test row has a user and an item of the training log. Spell their ids alike."
            )
        if repeats := train.to_pairs().search(known)[1].sum():
            warn(f"{repeats:,} test pairs are training pairs too, and count as seen.")

    @classmethod
    def _from_table(cls, table: Table, reading: Reading) -> "Interactions":
        rows, events, disliked, likes = select_rows(table, reading)
        used = likes.columns
        names = dict.fromkeys([*table.names.values(), *table.others])
        unused = [name for name in names if name not in ("", *used.values())]
        log = cls(
            rows,
            events,
            disliked,
            used,
            unused,
            dict(+likes.left_out),
            reading.for_the_next_log(used, likes.findings),
        )
        if not len(log) and not reading.continues:
            raise ValueError(
                f"No interactions are left: {log}. If a rule left out rows that are likes, give "
                "every_row=True (--every-row)."
            )
        return log

    @classmethod
    def _from_pairs(
        cls, pairs: Any, weight: Any, counts: Sequence[int], users: Any, items: Any
    ) -> "Interactions":
        if weight is not None:
            weight = weight.astype(float).ravel()
            if not (np.isfinite(weight) & (weight >= 0)).all():
                raise ValueError("edge_weight must be finite, and not negative.")
        ids = checked_ids(users, counts[0], "user_ids"), checked_ids(items, counts[1], "item_ids")
        user, item = np.array(pairs, np.int64)
        return cls(Rows(*ids, user, item, weight))
