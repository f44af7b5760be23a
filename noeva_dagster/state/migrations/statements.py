"""The part of format 3 that is about statements: those without balances are kept too, and a gap is a question."""

import json

import sqlalchemy as sa
from alembic import op

from noeva_dagster.model.records import digest


def upgrade_statements() -> None:
    with op.batch_alter_table("statements") as table:
        table.alter_column("opening", existing_type=sa.String, nullable=True)
        table.alter_column("closing", existing_type=sa.String, nullable=True)
        table.add_column(sa.Column("day_balances", sa.JSON))
        table.add_column(sa.Column("is_unproved", sa.Boolean))
        table.add_column(sa.Column("opening_day", sa.String))
        table.add_column(sa.Column("closing_day", sa.String))
        table.add_column(sa.Column("bank", sa.String))
    _accepted_gaps_become_answers()
    op.drop_table("accepted_gaps")


def _accepted_gaps_become_answers() -> None:
    connection = op.get_bind()
    accepted = sa.Table("accepted_gaps", sa.MetaData(), autoload_with=connection)
    corrections = sa.Table("corrections", sa.MetaData(), autoload_with=connection)
    for gap in connection.execute(accepted.select().order_by(accepted.c.at)).mappings().all():
        last = connection.scalar(sa.select(sa.func.max(corrections.c.number)).filter_by(pipeline=gap["pipeline"]))
        origin = f"{digest(gap['step'], 'questions')}-{digest('questions')}"
        key = f"gap? {gap['gap']}"
        cause = "a statement does not open with the balance before it"
        letter = {
            "code": "gap",
            "cause": cause,
            "message": f"{cause}: see gap {gap['gap']} in `noeva statements`",
            "errors": [],
            "choices": ["accept"],
            "record": "{}",
            "details": json.dumps({"choices": ["accept"]}),
            "types": "{}",
        }
        entry = {
            **{name: gap[name] for name in ("pipeline", "step", "who", "at")},
            "letter": f"{digest(gap['pipeline'], gap['step'], origin)}-{digest(key)}",
            "run_id": "",
            "origin": origin,
            "key": key,
            "code": "gap",
            "state": "answered",
            "changes": {"answer": {"old": None, "new": "accept"}},
            "number": (last or 0) + 1,
            "arrival": 0,
            "dead_letter": json.dumps(letter),
        }
        connection.execute(corrections.insert(), entry)
