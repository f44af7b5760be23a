"""Format 3: questions among the dead letters."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("dead_letter_batches", sa.Column("questions", sa.BigInteger))
