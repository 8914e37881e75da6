"""Gowalla, as split for NGCF (Wang et al., 2019) and LightGCN (He et al., 2020)."""

from ..base import PublishedDataset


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
