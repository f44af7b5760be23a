from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Literal
from unittest import mock

import polars as pl
from pydantic import BaseModel, Field, field_validator, model_validator

from noeva_dagster.contracts.models import apply_model


class Movement(BaseModel):
    account: Annotated[str, Field(pattern="^C", min_length=2)]
    day: date
    amount: Decimal = Field(gt=-100, max_digits=6, decimal_places=2, alias="Amount")
    kind: Literal["in", "out"] | None = None
    count: int = 1


def check(model, **columns):
    verdict = apply_model(pl.DataFrame(columns), model)
    return verdict.values.rows(), verdict.faults.sort("at").select("at", "field", "cause").rows()


def test_a_model_guesses_no_more_than_fields_do():
    passed, faults = check(
        Movement, account=["C1"] * 3, day=["2.3.2026", "1700006400", "2026-03-02"], Amount=["1,5", "1", "1.005"]
    )
    assert passed == [("C1", date(2026, 3, 2), Decimal("1.50"), None, 1)]
    assert [(at, field) for at, field, _ in faults] == [(1, "day"), (2, "Amount")]


def test_pydantic_sees_only_doubtful_rows_and_words_their_faults():
    columns = {
        "account": ["C1", "X1", "C3", "C4"],
        "day": ["2026-03-02"] * 4,
        "Amount": ["1", "-100", "3", "4"],
        "count": ["1", "1", "", "4"],
    }
    with mock.patch.object(Movement, "model_validate", wraps=Movement.model_validate) as seen:
        passed, faults = check(Movement, **columns)
    assert seen.call_count == 2
    assert [(row[0], row[4]) for row in passed] == [("C1", 1), ("C3", 1), ("C4", 4)]
    assert faults == [
        (1, "account", "String should match pattern '^C'"),
        (1, "amount", "Input should be greater than -100"),
    ]


class Checked(BaseModel):
    day: date
    amount: Decimal
    at: datetime | None = None

    @field_validator("day", mode="before")
    @classmethod
    def day_first(cls, text):
        return datetime.strptime(text, "%d/%m/%Y").date()

    @field_validator("amount")
    @classmethod
    def share(cls, amount):
        return 1 / amount

    @model_validator(mode="after")
    def not_on_sunday(self):
        if self.day.weekday() == 6:
            raise ValueError("a Sunday")
        return self


def test_a_models_own_validators_always_run():
    days = ["03/04/2026", "05/04/2026", "03/04/2026", "03/04/2026"]
    passed, faults = check(
        Checked, day=days, amount=["8", "1", "0", "1"], at=["2026-04-03T10:00", "", "", "1700006400"]
    )
    assert passed == [(date(2026, 4, 3), Decimal("0.125"), datetime(2026, 4, 3, 10))]
    assert [(at, field) for at, field, _ in faults] == [(1, "record"), (2, "record"), (3, "at")]
    assert faults[0][2] == "a Sunday"
