"""Rules as a definition states them, and applying them in order to rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from noeva_dagster.model.errors import OptionError, StepError, nearest
from noeva_dagster.model.options import Options, Text
from noeva_dagster.model.records import HIDDEN, PLACE, Record, fields_of, pick
from noeva_dagster.model.refusals import one_fault
from noeva_dagster.rules.assignment import assigned, converted, type_of_values
from noeva_dagster.rules.compiler import Compiler
from noeva_dagster.rules.evaluation import check, evaluate, paths_in
from noeva_dagster.rules.terms import NotCompiled
from noeva_dagster.rules.values import RuleError, exact, truthy

COMPILED, ROW_BY_ROW = "compiled", "row by row"


class Rule(Options):
    """One of `filter`, `exclude` and `transform`, in JSONLogic."""

    name: Text | None = None
    """By default `rule 1`, `rule 2` and so on."""
    filter: Any = None
    """Keeps a row when true."""
    exclude: Any = None
    """Drops a row when true."""
    transform: dict[str, Any] | None = None
    """Field: its new value. All are worked out from the row as it was before this rule."""
    when: Any = None
    """With `transform`: only where this is true."""

    def check(self) -> None:
        if len(self.model_fields_set & {"filter", "exclude", "transform"}) != 1 or self.transform == {}:
            raise OptionError("give one of `filter`, `exclude` and `transform`")
        if "when" in self.model_fields_set and not self.transform:
            raise OptionError("goes with `transform`", "when")
        for name in (self.transform or {}).keys() & HIDDEN:
            raise OptionError(f"the field name `{name}` is reserved", "transform", name)
        try:
            check([self.condition, *self.results.values()])
        except OptionError as mistake:
            raise OptionError(f"rule `{self.name}`: {mistake}" if self.name else str(mistake)) from None

    @property
    def condition(self) -> Any:
        """True for the rows that the rule drops or transforms."""
        if self.transform:
            return exact(self.when) if "when" in self.model_fields_set else True
        return {"!": [exact(self.filter)]} if "filter" in self.model_fields_set else exact(self.exclude)

    @property
    def results(self) -> dict[str, Any]:
        return {name: exact(logic) for name, logic in (self.transform or {}).items()}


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
        try:
            if not compiling:
                raise NotCompiled
            path, (holds, results) = COMPILED, self._compiled(rule)
        except NotCompiled:
            path, (holds, results) = ROW_BY_ROW, self._row_by_row(rule, name, read)
        touched = holds & self.alive
        if rule.transform:
            changed, after = pl.repeat(False, self.rows.height, eager=True), []
            for new in results:
                old = self.rows[new.name] if new.name in self.rows.columns else new.clear(len(new))
                after.append(new if rule.condition is True else new.zip_with(holds, old))
                changed |= after[-1].ne_missing(old)
            touched &= changed
            self.rows = self.rows.with_columns(after)
        else:
            self.alive &= ~holds
        self.effects.append(Effect(name, path, touched, bool(rule.transform)))

    def _fields_read(self, rule: Rule, name: str) -> Iterator[str]:
        known = [*fields_of(self.rows), *PLACE]
        for path in paths_in([rule.condition, *rule.results.values()]):
            start = path if path in known else path and path.partition(".")[0]
            if start and start not in known and not self.rows.is_empty():
                raise StepError(f"`{name}` reads `{path}`, which the records lack; {nearest(start, known)}")
            yield from known if start is None else [start] if start in known else []

    def _compiled(self, rule: Rule) -> tuple[pl.Series, list[pl.Series]]:
        compiler = Compiler(self.rows)
        results = [assigned(compiler.value(logic), self.rows.schema.get(name)) for name, logic in rule.results.items()]
        numbered = {f"_{n}_of_rule": expr for n, expr in enumerate([compiler.condition(rule.condition), *results])}
        holds, *values = self.rows.lazy().with_columns(**numbered).select(*numbered).collect()
        return holds, [series.alias(name) for series, name in zip(values, rule.results, strict=True)]

    def _row_by_row(self, rule: Rule, name: str, read: list[str]) -> tuple[pl.Series, list[pl.Series]]:
        condition, logics, height = rule.condition, rule.results, self.rows.height
        holds = [False] * height
        results: dict[str, list[Any]] = {target: [None] * height for target in logics}
        failed: dict[int, RuleError] = {}
        records = pick(self.rows, read or [PLACE[0]]).filter(self.alive).iter_rows(named=True)
        for at, record in zip(self.alive.arg_true(), map(exact, records), strict=True):
            try:
                holds[at] = truthy(evaluate(condition, record))
                for target, logic in logics.items() if holds[at] else ():
                    results[target][at] = evaluate(logic, record)
            except RuleError as error:
                failed[at] = error
        columns = [self._column(target, values, failed) for target, values in results.items()]
        for at, problem in failed.items():
            self.faults[at] = one_fault("invalid_record", f"{name}: {problem.cause}", problem.found)
        self.alive = self.alive.clone().scatter(pl.Series(list(failed), dtype=pl.UInt32), False)
        return pl.Series(holds, dtype=pl.Boolean), columns

    def _column(self, name: str, values: list[Any], failed: dict[int, RuleError]) -> pl.Series:
        dtype = self.rows.schema.get(name) or type_of_values(values)
        for at, value in enumerate(values):
            try:
                values[at] = converted(value, dtype)
            except RuleError as error:
                values[at] = None
                failed.setdefault(at, error)
        return pl.Series(name, values, dtype)
