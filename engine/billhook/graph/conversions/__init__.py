"""Rewrites that turn models made for other runtimes into float32 graphs of standard operators.

Each preserves the model's inputs, outputs and weight names. `pipeline.convert_model` runs them.
"""
