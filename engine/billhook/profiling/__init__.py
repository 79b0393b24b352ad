"""Measures how each compression method changes the latency and loss of each layer."""
