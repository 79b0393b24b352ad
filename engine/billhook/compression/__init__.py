"""Applies a plan to a model: structured pruning, sparsification and int8 quantization."""
