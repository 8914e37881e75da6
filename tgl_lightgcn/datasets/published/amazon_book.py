"""Amazon-Book, as split for NGCF (Wang et al., 2019) and LightGCN (He et al., 2020)."""

from ..base import PublishedDataset


class AmazonBook(PublishedDataset):
    """Reviews: 52,643 users, 91,599 books, 2,380,730 training and 603,378 test edges.

    >>> data = AmazonBook("data/amazon-book")[0]  # doctest: +SKIP
    """

    _folder = "amazon-book"
    _counts = (2_380_730, 603_378, 52_643, 91_599)
    _blob_ids = (
        "6ef55159c5f1fd7f6d86eb9ff290d0cc2854ac99",
        "09e5da4e0bf46c751c4ba0f4375e414fd13512cd",
        "9caeb9c0c9abd6ef1bdc2dbad1dcbda2dcffb8dc",
        "a855fe36654521c76a9fe1bb2144dc420f279c9d",
    )
