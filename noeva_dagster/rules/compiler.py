"""JSONLogic as polars expressions. Whatever it is not sure of, or that could fail for a record, it declines."""

from dataclasses import replace
from typing import Any

import polars as pl

from noeva_dagster.rules.evaluation import evaluate, is_spread, missing_paths, operation, paths_in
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
        """Compiles logic whose truth alone matters, so its operands may be of any kinds. The result is never null.

        `reached` is true for the rows that get this far.
        """
        name, arguments = operation(logic) or ("", [])
        if name in ("and", "or") and arguments:
            return self._and_or(name, arguments, reached)
        if name == "missing" and missing_paths(arguments):
            return pl.any_horizontal(self._is_missing(path) for path in missing_paths(arguments))
        return truth(self.value(logic, reached))

    def value(self, logic: Any, reached: pl.Expr = _ALWAYS) -> Term:
        reads_the_record = bool(list(paths_in(logic)))
        if not reads_the_record:
            try:
                return constant(evaluate(logic, None))
            except RuleError:
                raise NotCompiled from None
        name, arguments = operation(logic) or ("", [])
        if name == "var" and arguments:
            return self._var(arguments, reached)
        if name in ("if", "?:"):
            return self._if(arguments, reached)
        if name == "!":
            return Term("boolean", ~self.condition(arguments[0], reached))
        if name == "!!":
            return Term("boolean", self.condition(arguments[0], reached))
        if name not in OPERATIONS:
            raise NotCompiled
        operands = [self.value(argument, reached) for argument in arguments]
        if is_spread(logic) and (operands[0].kind == "list" or name == "%"):
            raise NotCompiled
        return self._noting_doubt(OPERATIONS[name](name, operands), reached)

    def _noting_doubt(self, term: Term, reached: pl.Expr) -> Term:
        if term.doubt is not None:
            self.doubts.append(reached & term.doubt.fill_null(False))
        return replace(term, doubt=None)

    def _and_or(self, name: str, arguments: list[Any], reached: pl.Expr) -> pl.Expr:
        holds = self.condition(arguments[0], reached)
        for argument in arguments[1:]:
            if name == "and":
                holds &= self.condition(argument, reached & holds)
            else:
                holds |= self.condition(argument, reached & ~holds)
        return holds

    def _is_missing(self, path: Any) -> pl.Expr:
        term = self._field(path)
        return ~truth(term) if term.kind == "text" else term.expr.is_null()

    def _var(self, arguments: list[Any], reached: pl.Expr) -> Term:
        term = self._field(arguments[0])
        if len(arguments) == 1:
            return term
        default = self.value(arguments[1], reached)
        return chosen([(term.expr.is_not_null(), term)], default)

    def _if(self, arguments: list[Any], reached: pl.Expr) -> Term:
        branches = []
        for condition, result in zip(arguments[::2], arguments[1::2], strict=False):
            holds = self.condition(condition, reached)
            branches.append((holds, self.value(result, reached & holds)))
            reached &= ~holds
        otherwise = arguments[-1] if len(arguments) % 2 else None
        return chosen(branches, self.value(otherwise, reached))

    def _field(self, path: Any) -> Term:
        if not isinstance(path, str) or path not in self._records.columns:
            raise NotCompiled
        if path not in self._fields:
            self._fields[path] = field(self._records[path])
        return self._fields[path]
