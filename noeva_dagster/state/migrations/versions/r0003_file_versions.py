"""Format 3: questions among the dead letters."""

import sqlalchemy as sa
from alembic import op

from noeva_dagster.state.migrations.statements import upgrade_statements

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("dead_letter_batches", sa.Column("questions", sa.BigInteger))
    upgrade_statements()
