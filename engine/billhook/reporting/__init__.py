"""Renders an optimization report as a self-contained HTML file."""
