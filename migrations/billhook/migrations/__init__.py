"""The Alembic migrations of the workbench's database."""
