"""Train on one of the paper's data sets, and score its test split.

python examples/train_benchmark.py gowalla --preset paper --epochs 6
"""

from argparse import ArgumentParser
from pathlib import Path

from tgl_lightgcn import Config, Trainer, evaluate
from tgl_lightgcn.datasets import AmazonBook, Gowalla, Yelp2018

DATASETS = {"gowalla": Gowalla, "yelp2018": Yelp2018, "amazon-book": AmazonBook}

parser = ArgumentParser(description=__doc__)
parser.add_argument("dataset", choices=DATASETS)
parser.add_argument("--root", type=Path, default=Path("data"), help="holds gowalla/ and so on")
parser.add_argument("--preset", choices=("paper", "fast", "best"), default="fast")
parser.add_argument("--epochs", type=int)
parser.add_argument("--checkpoint", help="a folder to save to, and resume from")
args = parser.parse_args()

data = DATASETS[args.dataset](args.root / args.dataset)[0]
changes = {} if args.epochs is None else {"epochs": args.epochs}
trainer = Trainer(data, Config.preset(args.preset, args.dataset, **changes))
trainer.fit(args.checkpoint)
for name, value in evaluate(trainer.model, data).items():
    print(f"{name:13}{value:.4f}")
