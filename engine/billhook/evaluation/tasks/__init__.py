"""One module for each task: how to recognize it, and its loss, decoding and metric."""
