"""The splits of NGCF (Wang et al., 2019), which LightGCN (He et al., 2020) uses too."""

from .base import PublishedDataset


class Gowalla(PublishedDataset):
    """Check-ins: 29,858 users, 40,981 places, 810,128 training and 217,242 test edges.

    >>> data = Gowalla("data/gowalla")[0]  # doctest: +SKIP
    """

    _folder = "gowalla"
    _counts = (810_128, 217_242, 29_858, 40_981)
    _blob_ids = (
        "a27782bd7a1d4d0744148dc0460ea94da74763f2",
        "9ed5af4b5d21511f33740b4e22e3852f45671800",
        "6be41d0eedf17a8d9345ee4f7b70124cd4423bc4",
        "ced87ec4352ba75a70b4c3afc62361aa655cc293",
    )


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
