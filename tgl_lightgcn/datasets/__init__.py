"""The paper's three data sets, and a synthetic one that needs no download."""

from .published import AmazonBook, Gowalla, Yelp2018
from .synthetic import Synthetic

__all__ = ["AmazonBook", "Gowalla", "Synthetic", "Yelp2018"]
