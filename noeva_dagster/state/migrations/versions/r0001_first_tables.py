"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _texts(*names: str, primary_key: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.String, nullable=False, primary_key=primary_key) for name in names]


def upgrade() -> None:
    op.create_table(
        "executions",
        *_texts("id", "pipeline", primary_key=True),
        *_texts("status"),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.Column("duration_ms", sa.BigInteger),
        sa.Column("records_in", sa.Integer),
        sa.Column("records_out", sa.Integer),
        sa.Column("metrics", sa.JSON),
    )
    op.create_index("executions_by_start", "executions", ["pipeline", "started_at"])
    op.create_table(
        "dead_letter_batches",
        sa.Column("id", sa.Integer, primary_key=True),
        *_texts("pipeline", "run_id", "step", "origin"),
        sa.Column("letters", sa.BigInteger, nullable=False),
        sa.Column("of_a_file", sa.Boolean, nullable=False),
        *_texts("state"),
    )
    op.create_index("batches_by_state", "dead_letter_batches", ["pipeline", "state"])
    op.create_index("batches_by_run", "dead_letter_batches", ["run_id"])
    op.create_table(
        "logs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("execution_id", sa.String, nullable=False, index=True),
        *_texts("pipeline", "step", "level"),
        sa.Column("message", sa.Text, nullable=False),
    )
    op.create_table("entities", *_texts("id", primary_key=True), *_texts("kind", "name"))
    op.create_table(
        "relations",
        *_texts("from_id", "to_id", "step", primary_key=True),
        *_texts("last_status", "last_execution_id"),
        sa.Column("last_run_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "taken_files",
        *_texts("pipeline", "step", "name", primary_key=True),
        sa.Column("size", sa.BigInteger),
        sa.Column("sha256", sa.String),
        sa.Column("version", sa.String),
        *_texts("run_id"),
        sa.Column("as_of", sa.Double, nullable=False),
    )
    op.create_table(
        "snapshots",
        *_texts("pipeline", "step", primary_key=True),
        *_texts("run_id"),
        sa.Column("as_of", sa.Double, nullable=False),
    )
    op.create_table(
        "feeds",
        *_texts("pipeline", "step", primary_key=True),
        *_texts("token"),
        sa.Column("name", sa.String),
        sa.Column("sha256", sa.String),
        sa.Column("published_at", sa.Double),
    )
    op.create_table(
        "corrections",
        sa.Column("id", sa.Integer, primary_key=True),
        *_texts("pipeline", "step", "letter", "run_id", "origin"),
        sa.Column("row", sa.BigInteger),
        sa.Column("key", sa.String),
        *_texts("state"),
        sa.Column("changes", sa.JSON, nullable=False),
        *_texts("who"),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_index("corrections_by_step", "corrections", ["pipeline", "step"])
