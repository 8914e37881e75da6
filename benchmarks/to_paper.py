"""The wait from Gowalla's raw files to the paper's accuracy."""

import json
import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from .data import load
from .timing import ROOT, timed

PAPER = {"recall@20": 0.1830, "ndcg@20": 0.1554}
# The preset fixes the epochs, and the test edges are scored once, at the end.
_PROGRAM = """
import json
from tgl_lightgcn import Config, Trainer, evaluate
from tgl_lightgcn.datasets import Gowalla, Synthetic

data = {dataset}[0]
trainer = Trainer(data, Config.preset("fast", "gowalla", {changes}))
trainer.fit(progress=False)
print(json.dumps(evaluate(trainer.model, data)))
"""


def to_paper(options: Namespace) -> dict[str, Any]:
    """Seconds from the start of a process to its test metrics, with the kernels cached on disk."""
    found = _run("Synthetic()", "epochs=1")  # fills that cache
    if not options.quick:
        load("gowalla", options.root)  # a download is no part of the time
        with tempfile.TemporaryDirectory() as folder:  # which has no processed file
            shutil.copytree(Path(options.root, "gowalla", "raw"), Path(folder, "raw"))
            found = _run(f"Gowalla({folder!r})")
    return found


def _run(dataset: str, changes: str = "") -> dict[str, Any]:
    command = [sys.executable, "-c", _PROGRAM.format(dataset=dataset, changes=changes)]
    seconds, printed = timed(lambda: subprocess.check_output(command, cwd=ROOT))
    metrics = json.loads(printed)
    return {
        "seconds": round(seconds, 1),
        **{name: round(metrics[name], 4) for name in PAPER},
        "reached the paper": all(metrics[name] >= least for name, least in PAPER.items()),
    }
