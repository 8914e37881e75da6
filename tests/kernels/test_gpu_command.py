"""The command for a GPU, as far as it goes without one."""

from argparse import Namespace

import pytest

from benchmarks import gpu
from benchmarks.__main__ import PARTS


def test_the_stages_fit_in_ten_minutes_and_name_real_parts(tmp_path):
    stages = gpu.check_stages(Namespace(root=tmp_path, out=tmp_path, datasets=["tiny"]))
    assert sum(stage.seconds for stage in stages) < 600
    timed = [stage for stage in stages if stage.arguments[1] == "benchmarks"]
    assert {stage.backend for stage in timed} == {"torch", "triton"}
    for stage in timed:
        assert set(stage.arguments[2 : stage.arguments.index("--root")]) <= set(PARTS)


@pytest.mark.parametrize(
    ("end", "seconds", "outcome"),
    [("pass", 200, "passed"), ("1 / 0", 200, "failed"), ("time.sleep(200)", 1, "out of time")],
)
def test_a_stage_is_logged_and_ends_in_time(tmp_path, end, seconds, outcome):
    code = f"import os, time; print(os.environ['TGL_LIGHTGCN_BACKEND']); {end}"
    assert gpu.run(gpu.Stage("one", seconds, ["-c", code], "torch"), tmp_path)["outcome"] == outcome
    assert outcome == "out of time" or (tmp_path / "one.log").read_text().startswith("torch")


def test_the_profile_covers_both_precisions(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "_STEPS", 2)
    gpu.print_profile("tiny", "", "cpu")
    printed = capsys.readouterr().out
    assert "ours, mixed: 2 steps" in printed
    assert printed.count("aten::index_select") == 2
