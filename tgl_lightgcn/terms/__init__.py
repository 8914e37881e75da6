"""Fitting the terms that stand beside LightGCN's: the item tables, and every term's weights."""
