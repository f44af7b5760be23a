"""Applies rules in order to rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from noeva_dagster.model.errors import StepError, nearest
from noeva_dagster.model.records import PLACE, Record, fields_of, pick
from noeva_dagster.model.refusals import one_fault
from noeva_dagster.rules.assignment import assigned, converted, type_of_field, type_of_values
from noeva_dagster.rules.compiler import Compiler
from noeva_dagster.rules.evaluation import evaluate, paths_in
from noeva_dagster.rules.rule import Rule
from noeva_dagster.rules.terms import NotCompiled
from noeva_dagster.rules.values import RuleError, exact, truthy

COMPILED = "compiled"
ROW_BY_ROW = "row by row"
_Types = Mapping[str, pl.DataType | None]  # of the fields that a rule sets; None where the values decide


@dataclass
class Effect:
    """Says what one rule did."""

    name: str
    path: str  # COMPILED or ROW_BY_ROW
    touched: pl.Series  # true for each row that the rule dropped, or changed
    is_transform: bool

    @property
    def figures(self) -> dict[str, Any]:
        count = int(self.touched.sum())
        return {
            "name": self.name,
            "dropped": 0 if self.is_transform else count,
            "changed": count if self.is_transform else 0,
            "path": self.path,
        }


@dataclass
class _Answers:
    """Holds what a rule says for each row."""

    holds: pl.Series
    results: list[pl.Series]  # each named after the field that it sets
    errors: dict[int, RuleError] = field(default_factory=dict)  # for the rows that have no answer


@dataclass
class Applied:
    """Holds the rows after some rules.

    Rows are only marked as dropped, since taking them out after each rule would copy every column.
    """

    rows: pl.DataFrame
    alive: pl.Series  # false for each row that was dropped or refused
    effects: list[Effect] = field(default_factory=list)
    faults: dict[int, Record] = field(default_factory=dict)
    is_typed_by_values: bool = False  # a new field took its type from the results for these rows

    @classmethod
    def of(cls, rules: Sequence[Rule], rows: pl.DataFrame, compiling: bool = True) -> "Applied":
        applied = cls(rows, pl.repeat(True, rows.height, eager=True))
        for rule in rules:
            applied.apply(rule, compiling)
        return applied

    def apply(self, rule: Rule, compiling: bool = True) -> None:
        name = rule.name or f"rule {len(self.effects) + 1}"
        evaluator = _Evaluator(rule, self.rows, self._fields_read(rule, name))
        answers = evaluator.compiled(self.alive) if compiling else None
        path = COMPILED
        if answers is None:
            answers = evaluator.row_by_row(self.alive)
            path = ROW_BY_ROW
            self.is_typed_by_values |= evaluator.has_inferred_a_type(answers)
        if answers.errors:
            self._refuse(answers.errors, name)
        touched = answers.holds & self.alive
        if rule.results:
            touched &= self._set_fields(answers, _is_for_all(rule))
        else:
            self.alive &= ~answers.holds
        self.effects.append(Effect(name, path, touched, bool(rule.results)))

    def _fields_read(self, rule: Rule, name: str) -> list[str]:
        known = [*fields_of(self.rows), *PLACE]
        names = []
        for path in paths_in([rule.condition, *rule.results.values()]):
            if path is None:  # it may read any field
                names += known
                continue
            start = path if path in known else path.partition(".")[0]
            if start in known:
                names.append(start)
            elif start and not self.rows.is_empty():
                raise StepError(f"`{name}` reads `{path}`, which the records lack; {nearest(start, known)}")
        return list(dict.fromkeys(names))

    def _refuse(self, errors: dict[int, RuleError], name: str) -> None:
        for at, error in errors.items():
            self.faults[at] = one_fault("invalid_record", f"{name}: {error.cause}", error.found)
        self.alive = self.alive.clone().scatter(pl.Series(list(errors), dtype=pl.UInt32), False)

    def _set_fields(self, answers: _Answers, is_for_all: bool) -> pl.Series:
        """Writes the results where the rule holds, and returns true for each row that this changed."""
        changed = pl.repeat(False, self.rows.height, eager=True)
        columns = []
        for result in answers.results:
            old = self.rows[result.name] if result.name in self.rows.columns else result.clear(len(result))
            new = result if is_for_all else result.zip_with(answers.holds, old.cast(result.dtype))
            changed |= new.ne_missing(old)
            columns.append(new)
        self.rows = self.rows.with_columns(columns)
        return changed


def _is_for_all(rule: Rule) -> bool:
    return rule.condition is True


class _Evaluator:
    """Works out one rule for some rows, in either of its two forms. It changes nothing."""

    def __init__(self, rule: Rule, rows: pl.DataFrame, fields_read: list[str]) -> None:
        self._rule = rule
        self._rows = rows
        self._fields_read = fields_read
        self._types: _Types = {
            target: type_of_field(logic, rows.schema.get(target), _is_for_all(rule))
            for target, logic in rule.results.items()
        }

    def compiled(self, wanted: pl.Series) -> _Answers | None:
        """Answers with polars, and row by row where that is in doubt. Gives None if the rule does not compile."""
        compiler = Compiler(self._rows)
        try:
            holds = compiler.condition(self._rule.condition)
            results = [
                assigned(compiler.value(logic, holds), self._types[target], logic)
                for target, logic in self._rule.results.items()
            ]
        except NotCompiled:
            return None
        doubt = pl.any_horizontal(compiler.doubts) if compiler.doubts else pl.lit(False)
        holds_column, doubt_column, *columns = self._collect([holds, doubt, *results])
        columns = [values.alias(target) for values, target in zip(columns, self._rule.results, strict=True)]
        answers = _Answers(holds_column, columns)
        if not compiler.doubts:
            return answers
        return self._with_doubts_settled(answers, doubt_column & wanted)

    def row_by_row(self, wanted: pl.Series) -> _Answers:
        return self._exactly(wanted, self._types)

    def has_inferred_a_type(self, answers: _Answers) -> bool:
        """Text does not count: it is the type that a field has unless its values say otherwise."""
        return any(self._types[values.name] is None and values.dtype != pl.String for values in answers.results)

    def _collect(self, expressions: list[pl.Expr]) -> list[pl.Series]:
        """Evaluates the expressions beside the rows' own columns, so that a constant too has a value in each row."""
        numbered = {f"_{position}_of_rule": expression for position, expression in enumerate(expressions)}
        return self._rows.lazy().with_columns(**numbered).select(*numbered).collect().get_columns()

    def _with_doubts_settled(self, answers: _Answers, in_doubt: pl.Series) -> _Answers:
        if not in_doubt.any():
            return answers
        settled = self._exactly(in_doubt, {values.name: values.dtype for values in answers.results})
        is_sure = ~in_doubt
        pairs = zip(answers.results, settled.results, strict=True)
        results = [values.zip_with(is_sure, exact_values) for values, exact_values in pairs]
        return _Answers(answers.holds.zip_with(is_sure, settled.holds), results, settled.errors)

    def _exactly(self, wanted: pl.Series, types: _Types) -> _Answers:
        condition = self._rule.condition
        logics = self._rule.results
        holds = [False] * self._rows.height
        results: dict[str, dict[int, Any]] = {target: {} for target in logics}
        errors: dict[int, RuleError] = {}
        # A frame with no columns would have no rows either.
        records = pick(self._rows, self._fields_read or [PLACE[0]]).filter(wanted).iter_rows(named=True)
        for at, record in zip(wanted.arg_true(), map(exact, records), strict=True):
            try:
                holds[at] = truthy(evaluate(condition, record))
                if holds[at]:
                    for target, logic in logics.items():
                        results[target][at] = evaluate(logic, record)
            except RuleError as error:
                errors[at] = error
        columns = []
        for target, values in results.items():
            dtype = types[target] or type_of_values(list(values.values()), logics[target])
            columns.append(self._column(target, values, dtype, errors))
        return _Answers(pl.Series(holds, dtype=pl.Boolean), columns, errors)

    def _column(
        self, name: str, results: dict[int, Any], dtype: pl.DataType, errors: dict[int, RuleError]
    ) -> pl.Series:
        """Converts the results to the field's type. One that does not fit is added to `errors`."""
        values = [None] * self._rows.height
        for at, value in results.items():
            try:
                values[at] = converted(value, dtype)
            except RuleError as error:
                errors.setdefault(at, error)
        return pl.Series(name, values, dtype)
