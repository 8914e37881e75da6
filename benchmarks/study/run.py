"""The data and the schedule that all runs share, and one run."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import HeteroData

from tgl_lightgcn import Config, Interactions, Trainer, baselines, evaluate
from tgl_lightgcn.analysis import smoothness

from ..data import PUBLISHED, RATES, load, sizes
from .plan import Run

_SHORTENED = {"lr": 0.01, "batch_size": 8192, "epochs": 200}


def prepared(options: Namespace) -> HeteroData:
    """The core of the training edges, with the test edges between its users and items."""
    data = load(options.dataset, options.root)
    frame = pd.DataFrame(data[RATES].edge_index.T.numpy(), columns=["user", "item"])
    core = Interactions.from_frame(frame, core=options.core).to_hetero_data()
    test = data[RATES].edge_label_index.clone()
    for side, kind in enumerate(("user", "item")):
        position = torch.full((sizes(data)[side],), -1)
        position[core[kind].ids] = torch.arange(core[kind].num_nodes)
        test[side] = position[test[side]]
    core[RATES].edge_label_index = test[:, (test >= 0).all(0)]
    return core


def schedule(options: Namespace) -> Config:
    paper = Config.preset("paper", options.dataset if options.dataset in PUBLISHED else None)
    if options.full:
        config = replace(paper, validation=0.1, eval_every=20, refit=True)
    else:
        config = replace(paper, validation=0.1, eval_every=5, patience=6, **_SHORTENED)
    return replace(config, epochs=options.epochs or config.epochs)


def run(plan: Run, data: HeteroData, config: Config, folder: Path) -> dict[str, Any]:
    """Train, choose the epoch on validation edges, and only then score the test edges."""
    given = (
        None
        if plan.model == "lightgcn"
        else baselines.build(plan.model, data, config, **plan.options)
    )
    trainer = Trainer(data, config, given)
    history = trainer.fit(folder, progress=False)
    best, model = (
        max(history, key=lambda record: record.get("val_ndcg@20", -1)),
        trainer.model.cpu(),
    )
    result = {
        "epoch": best["epoch"],
        "validation": best["val_ndcg@20"],
        "test": evaluate(model, data),
    }
    if hasattr(model, "get_embedding"):
        result["smoothness"] = smoothness(model.get_embedding(data[RATES].edge_index), data)
    return {**result, "history": history}
