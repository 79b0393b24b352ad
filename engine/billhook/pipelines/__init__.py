"""Pipelines: raw text, images or audio in, decoded answers out, on Billhook's engine."""
