import platform
import runpy

import pytest

from tests.support import ROOT
from tgl_lightgcn import datasets


def test_the_demo_shows_equal_losses_and_lists_with_titles(monkeypatch, capsys):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("", ""))  # leaves this process's malloc
    small = datasets.Synthetic(240, 360)
    monkeypatch.setattr(datasets, "Synthetic", lambda *_: small)
    names = runpy.run_path(str(ROOT / "examples/demo.py"))
    theirs, ours = names["comparison"][["first loss", "last loss"]].to_numpy()
    assert ours == pytest.approx(theirs, abs=1e-5) and ours[1] < ours[0] - 0.1
    out = capsys.readouterr().out
    assert out.count("(jazz)") >= 3 and out.count("(folk)") >= 3
