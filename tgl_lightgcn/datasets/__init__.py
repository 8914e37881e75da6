"""The paper's data sets, and a synthetic one that needs no download.

Classes load on first use, so that the command line can list ``PUBLISHED`` without torch.
"""

from typing import TYPE_CHECKING

from .._lazy import lazy_names

if TYPE_CHECKING:
    from .published import AmazonBook, Gowalla, Yelp2018
    from .synthetic import Synthetic

__all__ = ["AmazonBook", "Gowalla", "Synthetic", "Yelp2018"]

#: Each published data set's class name, by the name that ``--dataset`` and presets use.
PUBLISHED = {"amazon-book": "AmazonBook", "gowalla": "Gowalla", "yelp2018": "Yelp2018"}
_HOMES = dict.fromkeys(PUBLISHED.values(), "published") | {"Synthetic": "synthetic"}
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
