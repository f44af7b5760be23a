"""Formulas, such as `round(price * 1.22, 2)`. They are parsed into JSONLogic, and never run as Python."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from itertools import pairwise
from typing import Any, NoReturn

from noeva_dagster.model.documents import Numeral
from noeva_dagster.model.errors import OptionError, nearest, printable
from noeva_dagster.model.placeholders import PLACEHOLDER, as_text, fill
from noeva_dagster.rules.checks import check_operation
from noeva_dagster.rules.functions import FUNCTIONS
from noeva_dagster.rules.values import exact

WORDS = {"true": True, "false": False, "null": None}
KEYWORDS = (*WORDS, "and", "or", "not", "in")
COMPARISONS = ("==", "!=", "<=", ">=", "<", ">")
CALLS = {name: name for name in (*FUNCTIONS, "if", "min", "max", "substr")} | {
    "starts_with": "startsWith",
    "ends_with": "endsWith",
}
NAME = r"[^\W\d]\w*(?:\.\w+)*"
_NUMBER = r"(?:0|[1-9][0-9]*)(?:\.[0-9]+)?"
_TOKEN = re.compile(
    rf"""(?P<text>'(?:[^']|'')*+'|"(?:[^"]|"")*+")|(?P<field>`(?:[^`]|``)++`)|(?P<param>{PLACEHOLDER.pattern})"""
    rf"""|(?P<number>{_NUMBER}(?![\w.]))|(?P<name>{NAME})|[=!<>]=|[0-9][\w.]*|\S"""
)
_HINTS = {
    "=": "write == to compare",
    "&": "write `and`",
    "|": "write `or`",
    "!": "write `not`",
    **dict.fromkeys("'\"`", "this quote is never closed"),
}
_MOST_NESTED = 30
_SHOWN = 60  # characters on each side of a mistake


def quoted(text: str, quote: str = "'") -> str:
    return quote + text.replace(quote, quote * 2) + quote


def _unquoted(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0])


def with_values(formula: Any, values: Mapping[str, object]) -> Any:
    """Each param becomes one value, whatever it holds. In quotes it is text; bare, it may be a number or true."""

    def filled(token: re.Match[str]) -> str:
        if token["text"]:
            return quoted(fill(_unquoted(token[0]), values), token[0][0])
        if not token["param"]:
            return token[0]
        value = fill(token[0], values)
        return f" {value if re.fullmatch(f'-?{_NUMBER}|true|false', value) else quoted(value)} "

    return _TOKEN.sub(filled, formula) if isinstance(formula, str) and PLACEHOLDER.search(formula) else formula


def with_fields_renamed(formula: Any, names: Mapping[str, str]) -> Any:
    def renamed(token: re.Match[str]) -> str:
        is_name = token["name"] and token["name"] not in KEYWORDS
        is_field = token["field"] or (is_name and not formula[token.end() :].lstrip().startswith("("))
        if not is_field or (new := names.get(token["name"] or _unquoted(token[0]))) is None:
            return token[0]
        return field_text(new)

    return _TOKEN.sub(renamed, formula) if type(formula) is str else formula


def field_text(name: str) -> str:
    return name if re.fullmatch(NAME, name) and name not in KEYWORDS else quoted(name, "`")


def logic_of(formula: Any) -> Any:
    if isinstance(formula, dict | list):
        raise OptionError("expected a formula; JSONLogic goes under `filter`, `exclude`, `transform` or `when`")
    return None if formula is None else _Parser(as_text(formula)).formula()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._tokens = text, list(_TOKEN.finditer(text))
        self._at = self._depth = 0

    def formula(self) -> Any:
        logic = self._either()
        if self._next:
            self._unexpected("an operator, or the end")
        return logic

    @property
    def _next(self) -> str:
        return self._tokens[self._at][0] if self._at < len(self._tokens) else ""

    def _take(self, *wanted: str) -> str | None:
        if (token := self._next) not in wanted:
            return None
        self._at += 1
        return token

    def _fail(self, message: str, at: int) -> NoReturn:
        position = self._tokens[at].start() if at < len(self._tokens) else len(self._text.rstrip())
        line = re.sub(r"\s", " ", self._text)
        before, after = printable(line[max(position - _SHOWN, 0) : position]), printable(line[position:][:_SHOWN])
        raise OptionError(f"{message}\n    {before}{after}\n    {' ' * len(before)}^")

    def _unexpected(self, wanted: str) -> NoReturn:
        self._fail(_HINTS.get(self._next, f"expected {wanted}"), self._at)

    def _nested(self, parse: Callable[[], Any]) -> Any:
        if (depth := self._depth) == _MOST_NESTED:
            self._fail(f"nested over the limit of {_MOST_NESTED} levels", self._at)
        self._depth = depth + 1
        logic, self._depth = parse(), depth
        return logic

    def _chain(self, operand: Callable[[], Any], *operators: str) -> Any:
        """From the left. A run of one operator is one operation."""
        logic, last, depth = operand(), None, self._depth
        while name := self._take(*operators):
            if name != last:
                logic, last, self._depth = {name: [logic]}, name, min(self._depth + 1, _MOST_NESTED)
            logic[name].append(self._nested(operand))
        self._depth = depth
        return logic

    def _either(self) -> Any:
        return self._chain(lambda: self._chain(self._negation, "and"), "or")

    def _negation(self) -> Any:
        return {"!": [self._nested(self._negation)]} if self._take("not") else self._comparison()

    def _comparison(self) -> Any:
        operands, names = [self._sum()], list[str]()
        if word := self._take("in", "not"):
            if word == "not" and not self._take("in"):
                self._unexpected("`in`")
            found = {"in": [*operands, self._sum()]}
            return found if word == "in" else {"!": [found]}
        while name := self._take(*COMPARISONS):
            names.append(name)
            operands.append(self._sum())
        if len(set(names)) < 2:
            return {names[0]: operands} if names else operands[0]
        return {"and": [{name: list(pair)} for name, pair in zip(names, pairwise(operands), strict=True)]}

    def _sum(self) -> Any:
        return self._chain(lambda: self._chain(self._signed, "*", "/", "%"), "+", "-")

    def _signed(self) -> Any:
        if not self._take("-"):
            return self._value()
        if self._next and self._tokens[self._at]["number"]:
            return _number(f"-{self._take(self._next)}")
        return {"-": [self._nested(self._signed)]}

    def _value(self) -> Any:
        if self._take("("):
            logic = self._nested(self._either)
            return logic if self._take(")") else self._unexpected("`)`")
        if self._take("["):
            return self._items("]")
        if not self._next or not (token := self._tokens[self._at]).lastgroup or self._next in KEYWORDS[len(WORDS) :]:
            self._unexpected("a field, a number, a text in quotes or a function")
        self._at += 1
        if token["name"] and self._take("("):
            return self._call(token[0], self._at - 2)
        if token["field"] and PLACEHOLDER.search(token[0]):
            self._fail("a param is a value, and cannot name a field", self._at - 1)
        if token["name"] or token["field"]:
            return WORDS.get(token[0], {"var": token["name"] or _unquoted(token[0])})
        return _number(token[0]) if token["number"] else token["param"] or _unquoted(token[0])

    def _items(self, end: str) -> list[Any]:
        items: list[Any] = []
        while not self._take(end):
            if items and not self._take(","):
                self._unexpected(f"`,` or `{end}`")
            items.append(self._nested(self._either))
        return items

    def _call(self, name: str, at: int) -> Any:
        if name not in CALLS:
            self._fail(f"unknown function `{name}`; {nearest(name, CALLS)}", at)
        arguments = self._items(")")
        try:
            check_operation(CALLS[name], exact(arguments))
        except OptionError as mistake:
            self._fail(str(mistake), at)
        return {CALLS[name]: arguments}


def _number(written: str) -> int | Numeral:
    return Numeral(written) if "." in written else int(Decimal(written))
