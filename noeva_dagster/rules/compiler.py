"""JSONLogic as polars expressions. Whatever it is not sure of, or that could fail for a record, it declines."""

from dataclasses import replace
from typing import Any

import polars as pl

from noeva_dagster.rules.evaluation import evaluate, is_spread, operation, paths_in
from noeva_dagster.rules.operations import OPERATIONS
from noeva_dagster.rules.terms import (
    NotCompiled,
    Term,
    chosen,
    constant,
    field,
    truth,
)
from noeva_dagster.rules.values import RuleError

_ALWAYS = pl.lit(True)


class Compiler:
    def __init__(self, records: pl.DataFrame) -> None:
        self._records = records
        self._fields: dict[str, Term] = {}
        self.doubts: list[pl.Expr] = []  # each is true for rows that only the exact form can answer for

    def condition(self, logic: Any, reached: pl.Expr = _ALWAYS) -> pl.Expr:
        """Never null. Where only truth matters, operands may be of any kinds. `reached`: the rows that get this far."""
        name, arguments = operation(logic) or ("", [])
        if name in ("and", "or") and arguments:
            holds = self.condition(arguments[0], reached)
            for argument in arguments[1:]:
                other = self.condition(argument, reached & (holds if name == "and" else ~holds))
                holds = holds & other if name == "and" else holds | other
            return holds
        if name == "missing" and (paths := arguments[0] if arguments and isinstance(arguments[0], list) else arguments):
            terms = map(self._field, paths)
            return pl.any_horizontal(~truth(term) if term.kind == "text" else term.expr.is_null() for term in terms)
        return truth(self.value(logic, reached))

    def value(self, logic: Any, reached: pl.Expr = _ALWAYS) -> Term:
        if not any(True for _ in paths_in(logic)):
            try:
                return constant(evaluate(logic, None))
            except RuleError:
                raise NotCompiled from None
        name, arguments = operation(logic) or ("", [])
        if name == "var" and arguments:
            found = self._field(arguments[0])
            return (
                chosen([(found.expr.is_not_null(), found)], self.value(arguments[1], reached))
                if arguments[1:]
                else found
            )
        if name in ("if", "?:"):
            return self._if(arguments, reached)
        if name in ("!", "!!"):
            holds = self.condition(arguments[0], reached)
            return Term("boolean", ~holds if name == "!" else holds)
        if name not in OPERATIONS:
            raise NotCompiled
        terms = [self.value(argument, reached) for argument in arguments]
        if is_spread(logic) and (terms[0].kind == "list" or name == "%"):
            raise NotCompiled
        if (term := OPERATIONS[name](name, terms)).doubt is not None:
            self.doubts.append(reached & term.doubt.fill_null(False))
        return replace(term, doubt=None)

    def _if(self, arguments: list[Any], reached: pl.Expr) -> Term:
        branches = []
        for condition, result in zip(arguments[::2], arguments[1::2], strict=False):
            holds = self.condition(condition, reached)
            branches.append((holds, self.value(result, reached & holds)))
            reached &= ~holds
        return chosen(branches, self.value(arguments[-1] if len(arguments) % 2 else None, reached))

    def _field(self, path: Any) -> Term:
        if not isinstance(path, str) or path not in self._records.columns:
            raise NotCompiled
        if path not in self._fields:
            self._fields[path] = field(self._records[path])
        return self._fields[path]
