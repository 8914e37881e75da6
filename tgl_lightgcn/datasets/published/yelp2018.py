"""Yelp2018, as split for NGCF (Wang et al., 2019) and LightGCN (He et al., 2020)."""

from ..base import PublishedDataset


class Yelp2018(PublishedDataset):
    """Reviews: 31,668 users, 38,048 businesses, 1,237,259 training and 324,147 test edges.

    >>> data = Yelp2018("data/yelp2018")[0]  # doctest: +SKIP
    """

    _folder = "yelp2018"
    _counts = (1_237_259, 324_147, 31_668, 38_048)
    _blob_ids = (
        "cda12361055ba448ae4bd1070f6000c16dea8f22",
        "30dfbc3437b27b74cb2970b435a5ec93ad9f2468",
        "e307ac182d9acebc8f4e929eac0569f8b964e244",
        "8518b74211e56ab05462b4ce0a3222bb19c238f9",
    )
