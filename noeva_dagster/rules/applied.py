"""Applies rules in order to rows."""

from collections.abc import Iterator, Mapping, Sequence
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

COMPILED, ROW_BY_ROW = "compiled", "row by row"
Types = Mapping[str, pl.DataType | None]


@dataclass
class Effect:
    name: str
    path: str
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
class Applied:
    """Rows are only marked as dropped, since taking them out after each rule would copy every column."""

    rows: pl.DataFrame
    alive: pl.Series
    effects: list[Effect] = field(default_factory=list)
    faults: dict[int, Record] = field(default_factory=dict)

    @classmethod
    def of(cls, rules: Sequence[Rule], rows: pl.DataFrame, compiling: bool = True) -> "Applied":
        applied = cls(rows, pl.repeat(True, rows.height, eager=True))
        for rule in rules:
            applied.apply(rule, compiling)
        return applied

    def apply(self, rule: Rule, compiling: bool = True) -> None:
        name = rule.name or f"rule {len(self.effects) + 1}"
        read = list(dict.fromkeys(self._fields_read(rule, name)))
        is_for_all = rule.condition is True
        types = {
            each: type_of_field(logic, self.rows.schema.get(each), is_for_all) for each, logic in rule.results.items()
        }
        try:
            if not compiling:
                raise NotCompiled
            path, (holds, *results) = COMPILED, self._compiled(rule, name, read, types)
        except NotCompiled:
            path, (holds, *results) = ROW_BY_ROW, self._row_by_row(rule, name, read, types, self.alive)
        touched = holds & self.alive
        if rule.results:
            changed, after = pl.repeat(False, self.rows.height, eager=True), []
            for new in results:
                old = self.rows[new.name] if new.name in self.rows.columns else new.clear(len(new))
                after.append(new if is_for_all else new.zip_with(holds, old.cast(new.dtype)))
                changed |= after[-1].ne_missing(old)
            touched &= changed
            self.rows = self.rows.with_columns(after)
        else:
            self.alive &= ~holds
        self.effects.append(Effect(name, path, touched, bool(rule.results)))

    def _fields_read(self, rule: Rule, name: str) -> Iterator[str]:
        known = [*fields_of(self.rows), *PLACE]
        for path in paths_in([rule.condition, *rule.results.values()]):
            start = path if path in known else path and path.partition(".")[0]
            if start and start not in known and not self.rows.is_empty():
                raise StepError(f"`{name}` reads `{path}`, which the records lack; {nearest(start, known)}")
            yield from known if start is None else [start] if start in known else []

    def _compiled(self, rule: Rule, name: str, read: list[str], types: Types) -> list[pl.Series]:
        """Where the rule holds, and then each result."""
        compiler = Compiler(self.rows)
        holds = compiler.condition(rule.condition)
        results = [assigned(compiler.value(logic, holds), types[each], logic) for each, logic in rule.results.items()]
        doubt = [pl.any_horizontal(compiler.doubts)] if compiler.doubts else []
        numbered = {f"_{n}_of_rule": expr for n, expr in enumerate([holds, *results, *doubt])}
        found = self.rows.lazy().with_columns(**numbered).select(*numbered).collect().get_columns()
        in_doubt = found.pop() & self.alive if doubt else None
        found[1:] = [values.alias(each) for values, each in zip(found[1:], rule.results, strict=True)]
        if in_doubt is None or not in_doubt.any():
            return found
        exact = self._row_by_row(rule, name, read, {values.name: values.dtype for values in found[1:]}, in_doubt)
        return [values.zip_with(~in_doubt, others) for values, others in zip(found, exact, strict=True)]

    def _row_by_row(self, rule: Rule, name: str, read: list[str], types: Types, chosen: pl.Series) -> list[pl.Series]:
        condition, logics, height = rule.condition, rule.results, self.rows.height
        holds = [False] * height
        results: dict[str, dict[int, Any]] = {target: {} for target in logics}
        failed: dict[int, RuleError] = {}
        records = pick(self.rows, read or [PLACE[0]]).filter(chosen).iter_rows(named=True)
        for at, record in zip(chosen.arg_true(), map(exact, records), strict=True):
            try:
                holds[at] = truthy(evaluate(condition, record))
                for target, logic in logics.items() if holds[at] else ():
                    results[target][at] = evaluate(logic, record)
            except RuleError as error:
                failed[at] = error
        columns = [
            self._column(target, values, types[target] or type_of_values([*values.values()], logics[target]), failed)
            for target, values in results.items()
        ]
        for at, problem in failed.items():
            self.faults[at] = one_fault("invalid_record", f"{name}: {problem.cause}", problem.found)
        self.alive = self.alive.clone().scatter(pl.Series(list(failed), dtype=pl.UInt32), False)
        return [pl.Series(holds, dtype=pl.Boolean), *columns]

    def _column(
        self, name: str, results: dict[int, Any], dtype: pl.DataType, failed: dict[int, RuleError]
    ) -> pl.Series:
        values = [None] * self.rows.height
        for at, value in results.items():
            try:
                values[at] = converted(value, dtype)
            except RuleError as error:
                failed.setdefault(at, error)
        return pl.Series(name, values, dtype)
