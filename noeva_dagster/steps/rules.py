from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import polars as pl
from pydantic import TypeAdapter, ValidationError

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Pure
from noeva_dagster.engine.step import Outcome, RowByRow, Step
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.options import FILLED, Text
from noeva_dagster.model.records import TYPED, WHY, Kind, identity_of
from noeva_dagster.model.refusals import refuse_each
from noeva_dagster.rules.applied import Applied, Effect
from noeva_dagster.rules.rule import Rule
from noeva_dagster.security.sealed_files import attachment
from noeva_dagster.state.selections import Selection


class Rules(Pure):
    """Filters and changes rows by rules, in order, on this branch alone.

    The step reports how many rows each rule dropped or changed, and whether it ran compiled or row by row. A row for
    which a rule has no answer, as in a division by zero, is refused.
    """

    action: Literal["rules"] = "rules"
    rules: list[Rule] | None = None
    """See below."""
    rules_file: Text | None = None
    """Instead of `rules`: a JSON file beside the definition that holds that list. It is part of the plan."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    fixed = Step.fixed | {"rules_file"}
    example = "{name: for_sale, action: rules, rules: [{name: in stock, keep: stock > 0}]}"
    field_references: ClassVar = {"rules": Reference.RULES}

    def check(self) -> None:
        if (self.rules is None) == (self.rules_file is None):
            raise OptionError("give either `rules` or `rules_file`")

    def attachments(self) -> list[str]:
        return [self.rules_file] if self.rules_file else []

    def verify(self, folder: Path) -> None:
        self.all_rules(folder)

    def plan(self, folder: Path) -> dict[str, Any]:
        return super().plan(folder) | {"rules": [rule.as_written() for rule in self.all_rules(folder)]}

    def all_rules(self, folder: Path) -> list[Rule]:
        if self.rules_file is None:
            return self.rules or []
        file = attachment(self.rules_file, folder).get(".")
        if file is None:
            raise OptionError(f"{self.rules_file}: no such file beside the definition", "rules_file")
        try:
            written = read_json(file.content.decode("utf-8-sig"), unique_keys=True)
            if isinstance(written, dict):
                written = written.get("rules", written)
            return rules_from(written)
        except ValueError as error:
            raise OptionError(f"{self.rules_file}: {error}", "rules_file") from None

    def batch_work(self, empty: pl.DataFrame, context: StepContext) -> RowByRow:
        rules = self.all_rules(context.run.paths.code)  # once, so that every batch gets the same
        return RowByRow(partial(self._outcome, rules))

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        return self._outcome(self.all_rules(context.run.paths.code), records)

    def _outcome(self, rules: list[Rule], records: pl.DataFrame) -> Outcome:
        applied = Applied.of(rules, records)
        rows = applied.rows
        changed = list(dict.fromkeys(name for rule in rules for name in rule.results))
        if changed and TYPED in rows.columns:  # a number cell is known to be one only while it is as it was read
            rows = rows.with_columns(pl.col(TYPED).list.set_difference(changed))
            changed.append(TYPED)
        figures = [effect.figures for effect in applied.effects]
        return Outcome(
            rows.filter(applied.alive),
            [refuse_each(records, dict(sorted(applied.faults.items())))],
            filtered=sum(figure["dropped"] for figure in figures),
            dropped=[_dropped_by(effect, records) for effect in applied.effects if not effect.is_transform],
            selection=Selection(applied.alive.arg_true(), changed),
            figures={"rules": figures},
            is_typed_by_values=applied.is_typed_by_values,
        )


def _dropped_by(effect: Effect, records: pl.DataFrame) -> pl.DataFrame:
    return identity_of(records).filter(effect.touched).with_columns(pl.lit(f"the rule `{effect.name}`").alias(WHY))


def rules_from(written: Any) -> list[Rule]:
    """Reads rules from JSON, where no text is a placeholder."""
    try:
        return TypeAdapter(list[Rule]).validate_python(written, context=FILLED)
    except ValidationError as error:
        problem = error.errors()[0]
        place = f"rule {int(problem['loc'][0]) + 1}: " if problem["loc"] else ""
        raise OptionError(place + problem["msg"].removeprefix("Value error, ")) from None
