import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from tests.serving.test_recommender import ITEM, USER, variant  # noqa: F401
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


def test_version_1_opens_whole():
    rec = Recommender.load(STORED)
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


@given(st.integers(0, STORED.stat().st_size - 1), st.integers(0, 255))
def test_a_cut_or_altered_file_is_refused(tmp_path, place, flipped):
    content = bytearray(STORED.read_bytes())
    content[place] ^= flipped
    (tmp_path / "m").write_bytes(content if flipped else content[:place])
    with pytest.raises(ValueError, match=r"cut short|altered|not a recommender|version"):
        Recommender.load(tmp_path / "m")


def test_newer_foreign_and_inconsistent_files_are_refused(tmp_path, monkeypatch):
    path, (tensors, content) = tmp_path / "m", _storage.load(STORED, "recommender")

    def refused(words):
        with pytest.raises(ValueError, match=words):
            Recommender.load(path)

    for name in tensors:
        _storage.save(path, "recommender", {**tensors, name: tensors[name][..., 1:]}, content)
        refused("consistent")
    _storage.save(
        path, "recommender", {**tensors, "edge_index": tensors["edge_index"] + 1}, content
    )
    refused("out of range")
    with monkeypatch.context() as patch:
        patch.setitem(_storage.VERSIONS, "recommender", 2)
        _storage.save(path, "recommender", tensors, content)
    refused("Upgrade")
    save_file(tensors, path)
    refused("not a recommender")
    torch.save(tensors, path)
    refused("not a recommender")


def test_a_saved_file_has_ordinary_permissions(tmp_path):
    Recommender.load(STORED).save(tmp_path / "m")
    (tmp_path / "ordinary").touch()
    assert (tmp_path / "m").stat().st_mode == (tmp_path / "ordinary").stat().st_mode
