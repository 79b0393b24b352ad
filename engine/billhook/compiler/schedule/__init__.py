"""Scheduling: layouts, loop nests and work units for the tensor graph, and passes on those."""
