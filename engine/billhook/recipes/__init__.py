"""Training recipes in SparseML's format: building, import, export, and execution in training."""
