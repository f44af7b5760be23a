"""JMESPath and XPath. Neither lets a number pass through a float."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

import jmespath
from jmespath import functions, visitor
from lxml import etree

from noeva_dagster.model.errors import OptionError, StepError

Element = Any  # of lxml, which has no type hints

# Entities that the document itself declares are read, within libxml2's limit on their growth. No file or URL is.
SAFE_XML: dict[str, Any] = {"resolve_entities": "internal", "no_network": True, "load_dtd": False}
XML_NAME = r"(?:[^\W\d][\w.-]*:)?[^\W\d][\w.-]*"
RECORD_PATH = re.compile(rf"(?:\.?//?)?{XML_NAME}(?:/{XML_NAME})*")
_XPATH_TOKEN = re.compile(
    rf"""(?P<name>{XML_NAME}(?::\*)?)(?P<call>\s*(?:\(|::))?|(?P<end>"[^"]*"|'[^']*'|[\d.]+|[)\]])|.""", re.DOTALL
)


class _ExactNumbers(functions.Functions):
    """jmespath knows its types by name, and `Decimal` is none of them."""

    def _get_allowed_pytypes(self, types: Any) -> Any:
        allowed, subtypes = super()._get_allowed_pytypes(types)  # type: ignore[misc]
        return _with_decimal(allowed), [_with_decimal(names) for names in subtypes]

    def _convert_to_jmespath_type(self, name: str) -> Any:
        return "number" if name == "Decimal" else super()._convert_to_jmespath_type(name)  # type: ignore[misc]

    @functions.signature({"types": []})
    def _func_to_string(self, value: Any) -> Any:
        return str(value) if isinstance(value, Decimal) else super()._func_to_string(value)  # type: ignore[misc]

    @functions.signature({"types": []})
    def _func_to_number(self, value: Any) -> Any:
        number = super()._func_to_number(str(value) if isinstance(value, Decimal) else value)  # type: ignore[misc]
        return Decimal(value) if isinstance(number, float) else number


def _with_decimal(names: list[str]) -> list[str]:
    return [*names, "Decimal"] if "float" in names else names


def _exact_literals(node: Any) -> None:
    if isinstance(node, dict):
        if node["type"] == "literal" and isinstance(node["value"], float):
            node["value"] = Decimal(repr(node["value"]))
        for child in node["children"]:
            _exact_literals(child)


class _Interpreter(visitor.TreeInterpreter):
    def __init__(self, on_dead_end: Callable[[Any], None] | None) -> None:
        super().__init__(visitor.Options(custom_functions=_ExactNumbers()))
        self._on_dead_end = on_dead_end

    def visit_watched(self, node: Any, item: Any) -> Any:
        found = self.visit(node["children"][0], item)
        if found is None and item is not None and self._on_dead_end:
            self._on_dead_end(item)
        return found


def _watched(node: Any) -> Any:
    """Copy the tree, with a mark on what each projection takes from an item. JMESPath drops an item that lacks it."""
    is_about_values = not isinstance(node, dict) or node["type"] in ("multi_select_dict", "expref")
    if is_about_values:
        return node
    if node["type"] in ("projection", "value_projection", "filter_projection"):
        items, taken, *condition = node["children"]
        marked = {"type": "watched", "children": [_watched(taken)]}
        return node | {"children": [_watched(items), marked, *condition]}
    return node | {"children": [_watched(child) for child in node["children"]]}


def json_path(expression: str, on_dead_end: Callable[[Any], None] | None = None) -> Callable[[Any], Any]:
    """`on_dead_end` is given each item of a list on the way that lacks the rest of the path."""
    try:
        tree = jmespath.compile(expression).parsed
    except jmespath.exceptions.JMESPathError as error:
        raise OptionError(f"not a JMESPath: {str(error).splitlines()[0].removesuffix(', for expression:')}") from None
    _exact_literals(tree)
    if on_dead_end:
        tree = _watched(tree)
    interpreter = _Interpreter(on_dead_end)

    def search(document: Any) -> Any:
        try:
            return interpreter.visit(tree, document)
        except (jmespath.exceptions.JMESPathError, TypeError) as error:
            raise StepError(f"`{expression}` does not apply: {str(error)[:200]}") from None

    return search


def xml_syntax(expression: str) -> None:
    """Its prefixes may be the file's own, and so cannot be checked before that is read."""
    xml_path(
        expression,
        {prefix: "urn:any" for prefix in re.findall(r"([A-Za-z_][\w.-]*):(?!:)", expression) if prefix != "xml"},
    )


def _in_default_namespaces(expression: str, variables: Iterable[str]) -> str:
    """In XPath 1.0 an element's name with no prefix is in no namespace. Here it is also in the default ones."""
    spaces = " or ".join(f"namespace-uri()={uri}" for uri in ("''", *(f"${name}" for name in variables)))
    parts, is_operand_next, is_attribute = [], True, False
    for token in _XPATH_TOKEN.finditer(expression):
        text, is_name = token[0], token["name"] is not None and not token["call"]
        if is_name and is_operand_next and not is_attribute and ":" not in text:
            text = f"*[local-name()='{token['name']}' and ({spaces})]"
        parts.append(text)
        if not text.isspace():
            # Where an operator is due, `div` and `*` are operators.
            is_operand_next = not is_operand_next if is_name or text == "*" else not token["end"]
            is_attribute = re.fullmatch(r"@|attribute\s*::", text) is not None
    return "".join(parts)


def xml_path(
    expression: str, namespaces: Mapping[str, str], defaults: Collection[str] = ()
) -> Callable[[Any], list[str]]:
    """The texts that it finds. `defaults` are the file's default namespaces."""
    variables = {f"default{n}": uri for n, uri in enumerate(defaults)}
    expression = _in_default_namespaces(expression, variables) if defaults else expression
    try:
        compiled = etree.XPath(expression, namespaces=dict(namespaces), smart_strings=False, regexp=False)
        search = partial(compiled, **variables)
        search(etree.Element("probe"))
    except etree.XPathError as error:
        hint = "; declare it in `namespaces`" if "prefix" in str(error) else ""
        raise OptionError(f"not an XPath: {error}{hint}") from None

    def texts(element: Any) -> list[str]:
        found: Any = search(element)
        if isinstance(found, list):
            return [item if isinstance(item, str) else "".join(item.itertext()) for item in found]
        return [found if isinstance(found, str) else str(found).lower().removesuffix(".0")]

    return texts
