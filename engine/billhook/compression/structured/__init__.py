"""Structured pruning: removes feed-forward units, attention heads and channels."""
