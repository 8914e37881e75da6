"""Every run of the study, and which of them each table shows."""

from dataclasses import dataclass, field
from typing import Any

LAYERS = (1, 2, 3, 4)
NORMS = ("l1-left", "l1-right", "l1", "left", "right")
LAMBDAS = (0, 1e-5, 1e-4, 1e-3, 1e-2)
STRENGTHS = (1e-4, 1e-3, 1e-2, 1e-1, 1)
ABLATIONS = ("ngcf", "ngcf-f", "ngcf-n", "ngcf-fn")


@dataclass(frozen=True)
class Run:
    model: str = "lightgcn"
    settings: dict[str, Any] = field(default_factory=dict)  # changes to the Config
    options: dict[str, Any] = field(default_factory=dict)  # for a baseline's class


RUNS = {
    **{f"lightgcn-{k}": Run(settings={"num_layers": k}) for k in LAYERS},
    "mf": Run("mf"),
    **{f"single-{k}": Run(settings={"num_layers": k, "alpha": "single"}) for k in LAYERS},
    **{f"norm-{norm}": Run(settings={"norm": norm}) for norm in NORMS},
    **{f"lambda-{l2:g}": Run(settings={"num_layers": 2, "l2": l2}) for l2 in LAMBDAS},
    **{f"alpha-{alpha}": Run(settings={"alpha": alpha}) for alpha in ("learned", "per-node")},
    **{
        f"{model}-{strength:g}": Run(model, options={"strength": strength})
        for model in ("grmf", "grmf-norm")
        for strength in STRENGTHS
    },
    # A deep net may not bear the rate of a table, so validation chooses.
    "mult-vae": Run("mult-vae"),
    "mult-vae-slow": Run("mult-vae", {"lr": 1e-3}),
    **{f"ngcf-{k}": Run("ngcf", {"num_layers": k}) for k in LAYERS},
    **{f"summed-{name}": Run(name, {"num_layers": 2}, {"combine": "sum"}) for name in ABLATIONS},
}

# A row is (label, the runs that validation chooses between, the paper's figure on Gowalla).
Row = tuple[str, list[str], str]
TABLES: dict[str, list[Row]] = {
    "Table 1: NGCF's ablations, with 2 summed layers": [
        ("NGCF", ["summed-ngcf"], ".1547 / .1307"),
        ("NGCF-f", ["summed-ngcf-f"], ".1686 / .1439"),
        ("NGCF-n", ["summed-ngcf-n"], ".1536 / .1295"),
        ("NGCF-fn", ["summed-ngcf-fn"], ".1742 / .1476"),
    ],
    "Table 3: layers": [
        ("NGCF, 1", ["ngcf-1"], ""),
        ("NGCF, 2", ["ngcf-2"], ""),
        ("NGCF, 3", ["ngcf-3"], ".1569 / .1327"),
        ("NGCF, 4", ["ngcf-4"], ""),
        ("LightGCN, 1", ["lightgcn-1"], ".1755 / .1492"),
        ("LightGCN, 2", ["lightgcn-2"], ".1777 / .1524"),
        ("LightGCN, 3", ["lightgcn-3"], ".1823 / .1555"),
        ("LightGCN, 4", ["lightgcn-4"], ".1830 / .1550"),
    ],
    "Table 4: baselines": [
        ("MF", ["mf"], ""),
        ("NGCF", [f"ngcf-{k}" for k in LAYERS], ""),
        ("Mult-VAE", ["mult-vae", "mult-vae-slow"], ".1641 / .1335"),
        ("GRMF", [f"grmf-{s:g}" for s in STRENGTHS], ".1477 / .1205"),
        ("GRMF-norm", [f"grmf-norm-{s:g}" for s in STRENGTHS], ".1557 / .1261"),
        ("LightGCN", [f"lightgcn-{k}" for k in LAYERS], ".1830 / .1554"),
    ],
    "Table 5: normalisations, with 3 layers": [
        ("`l1-left`", ["norm-l1-left"], ".1724 / .1414"),
        ("`l1-right`", ["norm-l1-right"], ".1578 / .1348"),
        ("`l1`", ["norm-l1"], ".1590 / .1319"),
        ("`left`", ["norm-left"], ".1589 / .1317"),
        ("`right`", ["norm-right"], ".1420 / .1156"),
        ("`sym`", ["lightgcn-3"], ".1823 / .1555"),
    ],
    "Alpha, with 3 layers": [
        ("uniform", ["lightgcn-3"], ""),
        ("learned", ["alpha-learned"], ""),
        ("learned for each node", ["alpha-per-node"], ""),
    ],
}
SMOOTHNESS = [
    ("MF", "mf", "15449.3 / 12106.7"),
    ("LightGCN-single, 2", "single-2", "12872.7 / 5829.0"),
]
