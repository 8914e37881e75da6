"""Fitting a snapshot: LightGCN from the plugin, the item tables, and every term's weights."""
