"""Add browser sessions, bundle records, item labels, companion files and retry state."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Change the schema, and derive the new columns of existing rows."""
    op.create_table(
        "browser_sessions",
        sa.Column("token_hash", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("token_hash", name=op.f("pk_browser_sessions")),
    )
    op.create_table(
        "bundles",
        sa.Column("digest", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_bundles")),
    )
    op.execute(
        "INSERT INTO bundles SELECT bundle FROM items WHERE bundle IS NOT NULL "
        "UNION SELECT attachment FROM jobs WHERE attachment IS NOT NULL"
    )

    op.add_column("items", sa.Column("companion_bundle", sa.String()))
    op.add_column("items", sa.Column("name_index", sa.Integer, nullable=False, server_default="1"))
    op.create_index("ix_items_name", "items", ["project_id", "kind", "name"])
    op.execute(
        "UPDATE items SET name_index = (SELECT count(*) FROM items AS earlier "
        "WHERE (earlier.project_id, earlier.kind, earlier.name) "
        "= (items.project_id, items.kind, items.name) "
        "AND (earlier.created_at, earlier.id) <= (items.created_at, items.id))"
    )

    op.execute("ALTER TABLE jobs RENAME COLUMN wanted_worker TO requested_worker")
    op.execute("ALTER TABLE jobs RENAME COLUMN needs TO input_ids")
    op.add_column("jobs", sa.Column("retryable", sa.Boolean, nullable=False, server_default="1"))
    op.add_column("jobs", sa.Column("dismissed", sa.Boolean, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("failed_input_id", sa.String()))
    op.create_index(op.f("ix_jobs_failed_input_id"), "jobs", ["failed_input_id"])

    op.add_column("plans", sa.Column("eval_dataset_id", sa.String()))

    # A result records its datasets, which were only in the task of its job.
    op.execute(
        "UPDATE items SET options = json_set(options, "
        "'$.dataset_id', json_extract(jobs.task, '$.dataset_id'), "
        "'$.eval_dataset_id', json_extract(jobs.task, '$.eval_dataset_id')) "
        "FROM jobs WHERE jobs.item_id = items.id AND jobs.kind = 'apply'"
    )

    # A result's summary gains the conditions of its timings, from its report.
    for table, column, model_id in (
        ("items", "outcome", "items.id"),
        ("projects", "best", "json_extract(projects.best, '$.model_id')"),
    ):
        op.execute(
            f"UPDATE {table} SET {column} = (SELECT json_set({table}.{column}, "
            "'$.cpu', json_extract(body, '$.measured.cpu'), "
            "'$.cores', json_extract(body, '$.measured.cores'), "
            "'$.shapes', json(json_extract(body, '$.measured.shapes'))) "
            f"FROM documents WHERE item_id = {model_id} AND name = 'report') "
            f"WHERE {column} IS NOT NULL"
        )
