import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from tests.recsys.model.test_recommender import ITEM, USER, variant  # noqa: F401
from tests.support import ROOT
from tgl_lightgcn import Recommender, _storage

STORED = ROOT / "tests/stored/recommender-v1.safetensors"


def test_a_loaded_model_answers_alike(variant, tmp_path):  # noqa: F811
    variant.save(tmp_path / "m")
    loaded = Recommender.load(tmp_path / "m", "cpu")
    (tmp_path / "m").write_bytes(b"")
    assert loaded.config == variant.config
    for ask in (
        lambda r: r.recommend(),
        lambda r: r.explain(USER, ITEM),
        lambda r: r.recommend_for(ITEM),
    ):
        pd.testing.assert_frame_equal(ask(loaded), ask(variant), check_exact=True)


@pytest.mark.parametrize("saved_again", [False, True])
def test_version_1_opens_whole(tmp_path, saved_again):
    Recommender.load(STORED).save(tmp_path / "m")
    rec = Recommender.load(tmp_path / "m" if saved_again else STORED)
    assert (rec.user_ids, rec.item_ids) == (["007", "=1+1", "é"], [1, 2, 3])
    assert rec.config.filter_weight == 0.5
    assert rec.recommend().item.tolist() == [3, 1, 2, 1]
    scores = rec.recommend("007", exclude_seen=False).score.tolist()
    assert scores == pytest.approx([2.621911, 1.690090, 0], abs=1e-4)
    assert rec.explain("007", 1).contribution.tolist() == pytest.approx(
        [0.751029, 0.701306, 0.237754], abs=1e-4
    )
    assert rec.embeddings().loc[3].tolist() == pytest.approx(
        [-0.004187, 0.002272, -0.12791, 0.095064], abs=1e-5
    )


def test_version_2_opens_whole():
    rec = Recommender.load(ROOT / "tests/stored/recommender-v2.safetensors")
    assert rec.user_ids[:3] == ["007", "=1+1", "u0"] and rec.item_ids == [
        1,
        2,
        3,
        4,
        5,
        6,
        7,
        8,
        9,
        99,
    ]
    assert rec.titles[99] == "Café noir" and rec.reading["count_repeats"]
    assert rec.config.scoring == "cosine" and rec.terms["decay"] == 0.4
    assert rec.compare().loc["model", "ndcg@20"] == pytest.approx(0.82927, abs=1e-4)
    lists = rec.recommend("007", 3), rec.recommend_for([3, 1], 3), rec.recommend("é", allow=99)
    assert pd.concat(lists).item.tolist() == [3, 5, 8, 5, 6, 2, 99]
    assert pd.concat(lists).score.tolist() == pytest.approx(
        [26.87856, 15.49794, 9.94263, 15.09214, 10.22329, 10.0043, -1.51848], abs=1e-4
    )
    assert rec.explain("007", 1).contribution[0] == pytest.approx(7.03092, abs=1e-4)


def test_version_3_opens_whole():
    rec = Recommender.load(STORED.with_stem("recommender-v3"))
    assert rec.user_ids[:2] == ["007", "=1+1"] and rec.titles[99] == "Café noir"
    assert rec.blocked == [4] and rec.reading["event"] == "event"
    lists = (
        rec.recommend("007", 3, exclude_seen=False),
        rec.recommend("007", 2, session=1, exclude_seen=False),
        rec.related_items(3, 2),
    )
    assert pd.concat(lists).item.tolist() == [9, 10, 7, 3, 11, 1, 2]
    assert pd.concat(lists).score.tolist() == pytest.approx(
        [7.7886, 7.3256, 6.4507, 2.1481, 2.0917, 1.1217, 1.1148], abs=1e-4
    )
    assert {"own cart", "own repeats", "friends", "trend"} < {*rec.explain("007", 1).term}


def test_a_file_is_written_with_the_keys_of_its_version(tmp_path):
    stored = STORED.with_stem("recommender-v3")
    Recommender.load(stored).save(tmp_path / "m")
    old, new = (_storage.load(path, "recommender", "numpy") for path in (stored, tmp_path / "m"))
    assert new[1]["history"].pop("gifts") == []
    assert _storage.digest(new[0]) == _storage.digest(old[0]) and new[1] == old[1]


@given(st.integers(0, STORED.stat().st_size - 1), st.integers(0, 255))
def test_a_cut_or_altered_file_is_refused(tmp_path, place, flipped):
    content = bytearray(STORED.read_bytes())
    content[place] ^= flipped
    (tmp_path / "m").write_bytes(content if flipped else content[:place])
    with pytest.raises(ValueError, match=r"cut short|altered|not a recommender|version"):
        Recommender.load(tmp_path / "m")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_inconsistent_files_are_refused(tmp_path, monkeypatch, version):
    path = tmp_path / "m"
    arrays, content = _storage.load(
        STORED.with_stem(f"recommender-v{version}"), "recommender", "numpy"
    )
    monkeypatch.setitem(_storage.VERSIONS, "recommender", version)

    def refused(name, array, words):
        _storage.save(path, "recommender", {**arrays, name: array}, content)
        with pytest.raises(ValueError, match=words):
            Recommender.load(path)

    for name, array in arrays.items():
        if len(array):
            refused(
                name, array[1:] if name == "catalogue.vectors" else array[..., 1:], "consistent"
            )
        if array.dtype.kind == "f" and array.size:
            refused(name, array * np.nan, "consistent")
        elif array.dtype == np.int32 and array.size:
            refused(name, array + 99, "out of range")
            refused(name, array - 99, "out of range")


def test_newer_and_foreign_files_are_refused(tmp_path, monkeypatch):
    path, (tensors, content) = tmp_path / "m", _storage.load(STORED, "recommender")

    def refused(words):
        with pytest.raises(ValueError, match=words):
            Recommender.load(path)

    with monkeypatch.context() as patch:
        patch.setitem(_storage.VERSIONS, "recommender", 99)
        _storage.save(path, "recommender", tensors, content)
    refused("Upgrade")
    save_file(tensors, path)
    refused("not a recommender")
    torch.save(tensors, path)
    refused("not a recommender")
