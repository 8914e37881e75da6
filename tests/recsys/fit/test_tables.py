"""The item-to-item tables against dense float64 formulas."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_matrix

from tests.recsys.model.support import dense
from tests.recsys.model.support import pairs_of as history_of
from tgl_lightgcn.kernels.cpu.item_tables import add_product, largest_of_product, largest_of_rows
from tgl_lightgcn.recsys.fit import regression, tables
from tgl_lightgcn.recsys.fit.work import Work, arrays_of, to_pairs
from tgl_lightgcn.recsys.logs.pairs import Pairs
from tgl_lightgcn.recsys.model.catalogue import Catalogue


def item_tables(graph, num_items, width):
    return tables.item_tables(graph, num_items, width, Work())


def power(values, exponent):
    return np.where(values > 0, np.maximum(values, 1e-9) ** -exponent, 0)


def gram_of(seen):
    share = power(seen.sum(1), 0.4)
    share *= seen.sum() / (share @ seen.sum(1))
    return seen.T @ (share[:, None] * seen)


def ridge_regressions(seen):
    """Each item's column, solved by itself."""
    gram, count = gram_of(seen), seen.shape[1]
    penalised, out = gram + np.diag(60 + 0.3 * gram.diagonal()), np.zeros((count, count))
    for item in range(count):
        others = np.arange(count) != item
        out[others, item] = np.linalg.solve(penalised[others][:, others], gram[others, item])
    return out


def walk_of(seen):
    steps = gram_of(seen) * (1 - np.eye(seen.shape[1]))
    return power(seen.sum(0), 0.6)[:, None] * steps * power(seen.sum(0), 0.3)


def communities(users=400, items=120, count=6, seed=0):
    """Items of one community are ``count`` apart, so that their numbers give nothing away."""
    same = np.arange(users)[:, None] % count == np.arange(items) % count
    return np.random.default_rng(seed).random((users, items)) < np.where(same, 0.5, 0.004)


@given(st.integers(1, 30), st.integers(1, 25), st.floats(0.05, 1), st.integers(0, 99))
def test_a_small_catalogue_gets_the_exact_tables(users, items, density, seed):
    seen = np.random.default_rng(seed).random((users, items)) < density
    seen[0, 0] = True
    found = item_tables(history_of(seen), items, 32)
    assert set(found) == {"regression", "walk"}
    np.testing.assert_allclose(found["regression"].toarray(), ridge_regressions(seen), atol=1e-6)
    np.testing.assert_allclose(found["walk"].toarray(), walk_of(seen), atol=1e-5)


def test_a_row_keeps_its_entries_of_most_magnitude():
    seen = communities()
    found, exact = item_tables(history_of(seen), 120, 5)["regression"], ridge_regressions(seen)
    least = np.sort(abs(exact))[:, -5, None]
    np.testing.assert_allclose(found.toarray(), exact * (abs(exact) >= least), atol=1e-6)


def test_a_large_catalogue_is_solved_in_bounded_blocks_and_nearly_exactly(monkeypatch):
    seen, sizes, factor = communities(), [], regression.lapack.spotrf
    monkeypatch.setattr(regression, "SOLVED_AT_ONCE", 100)
    monkeypatch.setattr(regression, "FEW_USERS", 100)
    monkeypatch.setattr(
        regression.lapack, "spotrf", lambda a, **k: sizes.append(len(a)) or factor(a, **k)
    )
    found, exact = item_tables(history_of(seen), 120, 120), ridge_regressions(seen)
    assert len(sizes) == 3 and max(sizes) == 75
    assert np.linalg.norm(found["regression"] - exact) < 0.15 * np.linalg.norm(exact)
    np.testing.assert_allclose(found["walk"].toarray(), walk_of(seen), atol=1e-5)


@pytest.mark.parametrize("users", [100, 2000])
def test_a_near_deadline_makes_the_solves_small(monkeypatch, users):
    graph, sizes, factor = history_of(communities(users, 600)), [], regression.lapack.spotrf
    monkeypatch.setattr(regression.time, "monotonic", lambda: 0.0)
    monkeypatch.setattr(
        regression.lapack, "spotrf", lambda a, **k: sizes.append(len(a)) or factor(a, **k)
    )
    found = tables.item_tables(graph, 600, 20, Work(deadline=1e-3))["regression"]
    assert max(sizes) <= 272 and (found.getnnz(1) > 0).mean() > 0.9


@given(st.integers(1, 40), st.integers(1, 12), st.floats(0, 1), st.booleans(), st.integers(0, 99))
def test_sparse_products_and_their_largest_entries(count, width, density, tied, seed):
    random = np.random.default_rng(seed)
    both = random.normal(size=(2, count, count)) * (random.random((2, count, count)) < density)
    a, b = both.round() if tied else both
    exact, scale, rows = a @ b, random.integers(1, 3, count).astype("f4"), random.permutation(count)
    sparse = arrays_of(csr_matrix(a)), arrays_of(csr_matrix(b))
    np.testing.assert_allclose(add_product(*sparse, np.ones_like(a, "f4")), exact + 1, atol=1e-4)
    np.fill_diagonal(exact, 0)
    largest = np.sort(np.pad(abs(exact[rows]) * scale, [(0, 0), (0, width)]))[:, -width:]
    for columns, values in (
        largest_of_product(*sparse, rows, scale, width),
        largest_of_rows(exact[rows].astype("f4"), scale, width),
    ):
        np.testing.assert_allclose(values, exact[rows[:, None], columns] * (values != 0), atol=1e-4)
        np.testing.assert_allclose(np.sort(abs(values) * scale[columns]), largest, atol=1e-4)
        kept = np.sort(np.where(values != 0, columns, -1 - np.arange(width)))
        assert np.diff(kept).all()


@given(st.integers(1, 80), st.floats(0, 1), st.integers(0, 99))
def test_a_fitted_table_gives_the_bits_of_a_loaded_one(count, density, seed):
    random = np.random.default_rng(seed)
    both = random.normal(size=(2, count, count)) * (random.random((2, count, count)) < density)
    rows, fitted = (to_pairs(csr_matrix(matrix)) for matrix in both)
    ours, theirs = random.random((1, count, count), "f4").repeat(2, 0)
    fitted.add_sums(rows, ours)
    Pairs(fitted.rowptr, fitted.item, fitted.weight).add_sums(rows, theirs)
    assert np.array_equal(ours, theirs)


@pytest.mark.parametrize(("users", "items"), [(1, 30), (12, 90), (300, 280)])
def test_a_large_catalogue_with_few_users_gets_the_exact_regression(monkeypatch, users, items):
    monkeypatch.setattr(regression, "SOLVED_AT_ONCE", 20)
    seen = communities(users, items, 3)
    found = item_tables(history_of(seen), items, items)["regression"].toarray()
    np.testing.assert_allclose(found, ridge_regressions(seen) * (seen.sum(0) > 1)[:, None], 0, 1e-6)


@pytest.mark.parametrize("few_users", [0, 60])
@pytest.mark.parametrize("shared", [0, 1, 30])
def test_a_large_catalogue_of_items_with_one_user(monkeypatch, shared, few_users):
    monkeypatch.setattr(regression, "SOLVED_AT_ONCE", 20)
    monkeypatch.setattr(regression, "FEW_USERS", few_users)
    seen = np.eye(60, dtype=bool)
    seen[:10, 60 - shared :] = True
    walk = item_tables(history_of(seen), 60, 60)["walk"].toarray()
    np.testing.assert_allclose(walk, walk_of(seen) * (seen.sum(0) > 1)[:, None], atol=1e-5)


@given(st.integers(0, 99))
def test_the_sequence_counts_what_came_after_and_half_of_what_came_before(seed):
    random = np.random.default_rng(seed)
    seen, time = random.random((12, 20)) < 0.6, random.random((12, 20))
    time[0] = 0  # one visit, which says nothing of order
    after = np.zeros((20, 20))
    for row, times in zip(seen[1:], time[1:], strict=True):
        items = sorted(np.flatnonzero(row), key=lambda item: times[item])
        for n, item in enumerate(items):
            for gap, later in enumerate(items[n + 1 : n + 9], 1):
                after[item, later] += gap**-0.5
    expected = power(seen.sum(0), 0.6)[:, None] * (after + after.T / 2) * power(seen.sum(0), 0.3)
    found = item_tables(history_of(seen, time), 20, 20)["sequence"]
    np.testing.assert_allclose(found.toarray(), expected, atol=1e-5)


@pytest.mark.parametrize("few_users", [0, 1000])
def test_processes_that_share_the_rows_get_the_tables_of_one(monkeypatch, few_users):
    monkeypatch.setattr(regression, "SOLVED_AT_ONCE", 200)
    monkeypatch.setattr(regression, "FEW_USERS", few_users)
    graph, barrier, parts = history_of(communities(200, 600)), threading.Barrier(3, timeout=60), {}

    def share(rank):
        def total(array):
            parts[rank] = array
            barrier.wait()
            summed = sum(parts.values())
            assert not np.array_equal(array, summed) or array.ndim == 1
            barrier.wait()
            return summed

        return tables.item_tables(graph, 600, 20, Work(rank, 3, total))

    with ThreadPoolExecutor(3) as pool:
        shared = list(pool.map(share, range(3)))
    for name, table in item_tables(graph, 600, 20).items():
        np.testing.assert_allclose(shared[2][name].toarray(), table.toarray(), atol=1e-6)


def test_content_tables_hold_squared_cosines():
    random = np.random.default_rng(0)
    has, vectors = random.random((30, 9)) < 0.4, random.normal(size=(30, 4)).astype("f4")
    tags = ["|".join(f"t{n}" for n in np.flatnonzero(row)) for row in has]
    catalogue = Catalogue([""] * 30, tags, vectors, np.zeros(30, bool))
    found = tables.content_tables(catalogue, random.random(30), Work())
    words = has * (1 + np.log(31 / (1 + has.sum(0))))
    for name, rows in (("words", words), ("vectors", vectors - vectors.mean(0))):
        units = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
        expected = (units @ units.T).clip(0) ** 2 * (1 - np.eye(30))
        np.testing.assert_allclose(found[name].toarray(), expected, atol=1e-5)


def test_only_the_latest_of_a_very_long_history_count(monkeypatch):
    monkeypatch.setattr(tables, "LONGEST_HISTORY", 4)
    seen = np.ones((1, 10), bool)
    for time in (np.arange(10)[None], None):
        linked = item_tables(history_of(seen, time), 10, 10)["walk"].toarray().any(1)
        assert linked.sum() == 4 and (time is None or linked[6:].all())


@pytest.mark.parametrize("width", [3, 500])
def test_the_merged_table_is_the_weighted_sum_cut_to_its_width(width):
    history = history_of(seen := communities(60, 30, 2))
    weights = {
        "regression": {"weight": 7.0, "degree_power": 0.2},
        "walk": {"weight": 0.5, "degree_power": -0.1},
    }
    degrees = seen.sum(0)
    found = dense(tables.merged_table(item_tables(history, 30, 30), weights, degrees, width), 30)
    expected = 7 * ridge_regressions(seen) * degrees**-0.2 + 0.5 * walk_of(seen) * degrees**0.1
    least = np.sort(abs(expected))[:, -min(width, 30), None]
    np.testing.assert_allclose(found, expected * (abs(expected) >= least), atol=1e-5)
