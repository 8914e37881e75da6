import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from tgl_lightgcn._hold_out import index_rows
from tgl_lightgcn.recsys.logs.pairs import Pairs

SIZE = (5, 7)
ROWS = st.lists(st.tuples(*[st.integers(0, n - 1) for n in (*SIZE, 9, 9)]), max_size=40)


def table(rows, count_repeats):
    user, item, weight, time = np.array(rows, np.int64).reshape(-1, 4).T
    return Pairs.from_rows(user, item, SIZE, 1.0 * weight, 1.0 * time, count_repeats)


def listed(pairs):
    return np.stack([*pairs.edge_index(), pairs.weight, pairs.time], 1).tolist()


@given(ROWS, ROWS, st.booleans())
def test_rows_merge_as_a_group_by_does_at_once_or_in_two_parts(first, second, count_repeats):
    frame = pd.DataFrame(first + second, columns=["user", "item", "weight", "time"])
    how = {"weight": "sum" if count_repeats else "max", "time": "max"}
    expected = frame.groupby(["user", "item"]).agg(how).reset_index()
    merged = table(first, False).merge(table(second, False))
    assert listed(table(first + second, count_repeats)) == expected.values.tolist()
    assert listed(merged) == listed(table(first + second, False))


@given(ROWS)
def test_each_row_finds_its_pair(rows):
    edges = np.array(rows, np.int64).reshape(-1, 4).T[:2]
    pairs = Pairs.from_rows(*edges, SIZE)
    rowptr, position = index_rows(*edges, SIZE)
    assert np.array_equal(rowptr, pairs.rowptr)
    assert np.array_equal(pairs.edge_index()[:, position], edges)


@given(ROWS, st.lists(st.integers(0, SIZE[0] - 1), max_size=3))
def test_parts_and_the_transpose_are_those_of_the_dense_matrix(rows, users):
    def dense(pairs, width=SIZE[1]):
        matrix = np.zeros((len(pairs), width))
        matrix[pairs.users(), pairs.item] = pairs.weight
        return matrix

    pairs = table(rows, False)
    matrix = dense(pairs)
    assert np.array_equal(dense(pairs.transpose(SIZE[1]), SIZE[0]), matrix.T)
    assert np.array_equal(dense(pairs.where(pairs.weight > 4)), matrix * (matrix > 4))
    assert np.array_equal(dense(pairs.take(np.array(users, int))), matrix[users])
