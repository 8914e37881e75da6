"""The paper's data sets, and a synthetic one that needs no download.

Classes load on first use, so that the command line can list ``PUBLISHED`` without torch.
"""

from pkgutil import iter_modules
from typing import TYPE_CHECKING

from .._lazy import lazy_names
from . import published

if TYPE_CHECKING:
    from .published.amazon_book import AmazonBook as AmazonBook
    from .published.gowalla import Gowalla as Gowalla
    from .published.yelp2018 import Yelp2018 as Yelp2018
    from .synthetic import Synthetic as Synthetic

_CLASSES = {m.name: m.name.title().replace("_", "") for m in iter_modules(published.__path__)}
_HOMES = {name: f"published.{module}" for module, name in _CLASSES.items()}
_HOMES["Synthetic"] = "synthetic"

#: Each published data set's class name, by the name that ``--dataset`` and presets use.
PUBLISHED = {module.replace("_", "-"): name for module, name in _CLASSES.items()}

__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
