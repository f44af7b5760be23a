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
_WORD_OPERATORS = ("and", "or", "not", "in")
KEYWORDS = (*WORDS, *_WORD_OPERATORS)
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
    """Fills in the params. Each becomes one value: in quotes it is text, and bare it may be a number or true."""
    if not isinstance(formula, str) or not PLACEHOLDER.search(formula):
        return formula

    def filled(token: re.Match[str]) -> str:
        written = token[0]
        if token["text"]:
            return quoted(fill(_unquoted(written), values), quote=written[0])
        if not token["param"]:
            return written
        value = fill(written, values)
        if re.fullmatch(f"-?{_NUMBER}|true|false", value):
            return f" {value} "
        return f" {quoted(value)} "

    return _TOKEN.sub(filled, formula)


def with_fields_renamed(formula: Any, names: Mapping[str, str]) -> Any:
    if type(formula) is not str:  # a number from YAML is a subclass of it
        return formula

    def renamed(token: re.Match[str]) -> str:
        name = _field_name(token)
        if name is None or name not in names:
            return token[0]
        return field_text(names[name])

    return _TOKEN.sub(renamed, formula)


def _field_name(token: re.Match[str]) -> str | None:
    """Returns the field that a token names. Gives None for a keyword, a function or any other token."""
    if token["field"]:
        return _unquoted(token[0])
    is_called = token.string[token.end() :].lstrip().startswith("(")
    if is_called or token["name"] in KEYWORDS:
        return None
    return token["name"]


def field_text(name: str) -> str:
    return name if re.fullmatch(NAME, name) and name not in KEYWORDS else quoted(name, "`")


def logic_of(formula: Any) -> Any:
    if isinstance(formula, dict | list):
        raise OptionError("expected a formula; JSONLogic goes under `filter`, `exclude`, `transform` or `when`")
    return None if formula is None else _Parser(as_text(formula)).formula()


class _Parser:
    """Parses by recursive descent, with a method for each level of binding, from `or` down to a single value."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(_TOKEN.finditer(text))
        self._at = 0  # the next token
        self._depth = 0

    def formula(self) -> Any:
        logic = self._disjunction()
        if self._next:
            self._unexpected("an operator, or the end")
        return logic

    @property
    def _next(self) -> str:
        return self._tokens[self._at][0] if self._at < len(self._tokens) else ""

    def _take(self, *wanted: str) -> str | None:
        """Moves past the next token and returns it, if it is one of these."""
        token = self._next
        if token not in wanted:
            return None
        self._at += 1
        return token

    def _fail(self, message: str, at: int) -> NoReturn:
        position = self._tokens[at].start() if at < len(self._tokens) else len(self._text.rstrip())
        line = re.sub(r"\s", " ", self._text)
        before = printable(line[max(position - _SHOWN, 0) : position])
        after = printable(line[position : position + _SHOWN])
        raise OptionError(f"{message}\n    {before}{after}\n    {' ' * len(before)}^")

    def _unexpected(self, wanted: str) -> NoReturn:
        self._fail(_HINTS.get(self._next, f"expected {wanted}"), self._at)

    def _expect(self, wanted: str) -> None:
        if not self._take(wanted):
            self._unexpected(f"`{wanted}`")

    def _nested(self, parse: Callable[[], Any]) -> Any:
        if self._depth == _MOST_NESTED:
            self._fail(f"nested over the limit of {_MOST_NESTED} levels", self._at)
        self._depth += 1
        logic = parse()
        self._depth -= 1
        return logic

    def _chain(self, operand: Callable[[], Any], *operators: str) -> Any:
        """Parses operands with these operators between them, from the left. A run of one operator is one operation."""
        logic = operand()
        outer_depth = self._depth
        previous = None
        while name := self._take(*operators):
            if name != previous:
                logic = {name: [logic]}
                previous = name
                self._depth = min(self._depth + 1, _MOST_NESTED)
            logic[name].append(self._nested(operand))
        self._depth = outer_depth
        return logic

    def _disjunction(self) -> Any:
        return self._chain(self._conjunction, "or")

    def _conjunction(self) -> Any:
        return self._chain(self._negation, "and")

    def _negation(self) -> Any:
        if self._take("not"):
            return {"!": [self._nested(self._negation)]}
        return self._comparison()

    def _comparison(self) -> Any:
        first = self._sum()
        if self._take("in"):
            return {"in": [first, self._sum()]}
        if self._take("not"):
            self._expect("in")
            return {"!": [{"in": [first, self._sum()]}]}
        operands = [first]
        names = []
        while name := self._take(*COMPARISONS):
            names.append(name)
            operands.append(self._sum())
        if not names:
            return first
        if len(set(names)) == 1:
            return {names[0]: operands}
        return {"and": [{name: list(pair)} for name, pair in zip(names, pairwise(operands), strict=True)]}

    def _sum(self) -> Any:
        return self._chain(self._product, "+", "-")

    def _product(self) -> Any:
        return self._chain(self._signed, "*", "/", "%")

    def _signed(self) -> Any:
        if not self._take("-"):
            return self._value()
        if self._next and self._tokens[self._at]["number"]:
            return _number(f"-{self._take(self._next)}")
        return {"-": [self._nested(self._signed)]}

    def _value(self) -> Any:
        if self._take("("):
            logic = self._nested(self._disjunction)
            self._expect(")")
            return logic
        if self._take("["):
            return self._items("]")
        at = self._at
        token = self._take_operand()
        if token["number"]:
            return _number(token[0])
        if token["text"]:
            return _unquoted(token[0])
        if token["param"]:
            return token[0]
        if token["field"]:
            if PLACEHOLDER.search(token[0]):
                self._fail("a param is a value, and cannot name a field", at)
            return {"var": _unquoted(token[0])}
        if self._take("("):
            return self._call(token[0], at)
        return WORDS.get(token[0], {"var": token[0]})

    def _take_operand(self) -> re.Match[str]:
        # Only the tokens that can be a value match a named group.
        is_operand = self._next and self._tokens[self._at].lastgroup and self._next not in _WORD_OPERATORS
        if not is_operand:
            self._unexpected("a field, a number, a text in quotes or a function")
        self._at += 1
        return self._tokens[self._at - 1]

    def _items(self, end: str) -> list[Any]:
        items: list[Any] = []
        while not self._take(end):
            if items and not self._take(","):
                self._unexpected(f"`,` or `{end}`")
            items.append(self._nested(self._disjunction))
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
