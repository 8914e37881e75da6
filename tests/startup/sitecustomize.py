"""Each process of ``support.python`` runs this first. It saves a fifth of the imports' time."""

import gc

gc.set_threshold(50_000)
