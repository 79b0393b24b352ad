"""Passes over the tensor graph, between lowering and scheduling."""
