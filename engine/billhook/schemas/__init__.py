"""Stored documents: summaries, reports, benchmarks and checks. They import no runtime."""
