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


def _make_literals_exact(node: Any) -> None:
    if not isinstance(node, dict):
        return
    if node["type"] == "literal" and isinstance(node["value"], float):
        node["value"] = Decimal(repr(node["value"]))
    for child in node["children"]:
        _make_literals_exact(child)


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
    """Copies the tree, with a mark on what each projection takes from an item. JMESPath drops an item that lacks it."""
    is_about_values = not isinstance(node, dict) or node["type"] in ("multi_select_dict", "expref")
    if is_about_values:
        return node
    if node["type"] in ("projection", "value_projection", "filter_projection"):
        items, taken, *condition = node["children"]
        marked = {"type": "watched", "children": [_watched(taken)]}
        return node | {"children": [_watched(items), marked, *condition]}
    return node | {"children": [_watched(child) for child in node["children"]]}


def json_path(expression: str, on_dead_end: Callable[[Any], None] | None = None) -> Callable[[Any], Any]:
    """Returns the function that searches a document.

    `on_dead_end` is called with each item of a list on the way that lacks the rest of the path.
    """
    try:
        tree = jmespath.compile(expression).parsed
    except jmespath.exceptions.JMESPathError as error:
        reason = str(error).splitlines()[0].removesuffix(", for expression:")
        raise OptionError(f"not a JMESPath: {reason}") from None
    _make_literals_exact(tree)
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
    """Checks an XPath but for its prefixes, which may be those of a file that is not read yet."""
    prefixes = re.findall(r"([A-Za-z_][\w.-]*):(?!:)", expression)
    xml_path(expression, {prefix: "urn:any" for prefix in prefixes if prefix != "xml"})


def _in_default_namespaces(expression: str, variables: Iterable[str]) -> str:
    """Rewrites an XPath so that a name with no prefix also finds elements in the namespaces that `variables` hold.

    In XPath 1.0 such a name is in no namespace, and so finds nothing in a file that has a default one.
    """
    uris = ["''", *(f"${name}" for name in variables)]
    in_any = " or ".join(f"namespace-uri()={uri}" for uri in uris)
    parts = []
    is_operand_due = True
    is_attribute_due = False
    for token in _XPATH_TOKEN.finditer(expression):
        text = token[0]
        is_name = token["name"] is not None and not token["call"]
        is_element_name = is_name and is_operand_due and not is_attribute_due
        if is_element_name and ":" not in text:
            text = f"*[local-name()='{token['name']}' and ({in_any})]"
        parts.append(text)
        if text.isspace():
            continue
        # A name or `*` is an operand where one is due, and elsewhere an operator, such as `div`.
        may_be_either = is_name or text == "*"
        is_operand_due = not is_operand_due if may_be_either else not token["end"]
        is_attribute_due = re.fullmatch(r"@|attribute\s*::", text) is not None
    return "".join(parts)


def xml_path(
    expression: str, namespaces: Mapping[str, str], defaults: Collection[str] = ()
) -> Callable[[Any], list[str]]:
    """Returns the function that finds the path's texts in an element. `defaults` are the default namespaces."""
    variables = {f"default{n}": uri for n, uri in enumerate(defaults)}
    if defaults:
        expression = _in_default_namespaces(expression, variables)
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
            return list(map(_text_of_node, found))
        if isinstance(found, str):
            return [found]
        return [str(found).lower().removesuffix(".0")]  # a number or a boolean

    return texts


def _text_of_node(node: Element | str) -> str:
    return node if isinstance(node, str) else "".join(node.itertext())
