"""The paper's data sets, and a synthetic one that needs no download.

Classes load on first use, so that the command line can list ``PUBLISHED`` without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .published import AmazonBook, Gowalla, Yelp2018
    from .synthetic import Synthetic

__all__ = ["AmazonBook", "Gowalla", "Synthetic", "Yelp2018"]

#: Each published data set's class name, by the name that ``--dataset`` and presets use.
PUBLISHED = {"amazon-book": "AmazonBook", "gowalla": "Gowalla", "yelp2018": "Yelp2018"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tgl_lightgcn.datasets' has no attribute {name!r}")
    home = ".synthetic" if name == "Synthetic" else ".published"
    return getattr(import_module(home, __name__), name)
