"""Persistent state of the workbench: a SQLite database and content-addressed files."""
