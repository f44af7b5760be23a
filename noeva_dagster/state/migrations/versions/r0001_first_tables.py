"""Executions and batches of dead letters."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "executions",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("pipeline", sa.String, primary_key=True),
        sa.Column("status", sa.String, nullable=False),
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
        sa.Column("pipeline", sa.String, nullable=False),
        sa.Column("run_id", sa.String, nullable=False),
        sa.Column("step", sa.String, nullable=False),
        sa.Column("origin", sa.String, nullable=False),
        sa.Column("letters", sa.BigInteger, nullable=False),
        sa.Column("state", sa.String, nullable=False),
    )
    op.create_index("batches_by_state", "dead_letter_batches", ["pipeline", "state"])
    op.create_index("batches_by_run", "dead_letter_batches", ["run_id"])
