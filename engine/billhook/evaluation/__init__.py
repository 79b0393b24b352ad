"""Measure models: the quality of their answers by task, and their latency."""
