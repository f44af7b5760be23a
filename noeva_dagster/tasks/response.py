"""`assert_status` and `extract`, which look at the response of the nearest `request` that they follow."""

from typing import Any, Literal

import polars as pl
from pydantic import Field

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.options import Codes, Text, about
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import Kind
from noeva_dagster.tasks.task import Task


class AssertStatus(Task):
    """Fails unless the request before it was answered with one of these statuses. Its output is the status."""

    action: Literal["assert_status"] = "assert_status"
    status: Codes = Field(min_length=1)
    """One, or a list."""

    takes = Kind.RESPONSE
    example = "{name: created, action: assert_status, status: [200, 201]}"

    def perform(self, given: pl.DataFrame, context: StepContext) -> str:
        status = given["status"][0]
        if status not in self.status:
            raise StepError(f"the status is {status}, not {' or '.join(map(str, self.status))}")
        return str(status)


class Extract(Task):
    """Takes a value from the body of the request before it. Finding nothing fails the step.

    Its output is the value: a text as it is, several values or a map as JSON.
    """

    action: Literal["extract"] = "extract"
    jmespath: Text | None = None
    """For a JSON body."""
    xpath: Text | None = None
    """For an XML or HTML body."""
    namespaces: dict[str, str] = Field(default_factory=dict)
    """Prefix: URI, for `xpath`."""

    takes = Kind.RESPONSE
    fixed = Task.fixed | {"jmespath", "xpath"}
    example = "{name: first_id, action: extract, jmespath: 'items[0].id', output: ID}"

    def check(self) -> None:
        from noeva_dagster.formats.documents.paths import json_path, xml_path

        if (self.jmespath is None) == (self.xpath is None):
            raise OptionError("give either `jmespath` or `xpath`")
        if self.jmespath:
            with about("jmespath"):
                json_path(self.jmespath)
        if self.xpath:
            with about("xpath"):
                xml_path(self.xpath, self.namespaces)

    def perform(self, given: pl.DataFrame, context: StepContext) -> str:
        body = given["body"][0]
        charset = given["charset"][0]
        found = self._in_json(self.jmespath, body) if self.jmespath else self._in_markup(body, charset)
        if found is None:
            raise StepError(f"`{self.jmespath or self.xpath}` finds nothing in the response")
        return as_text(found)

    @staticmethod
    def _in_json(path: str, body: bytes) -> Any:
        from noeva_dagster.formats.documents.paths import json_path

        try:
            document = read_json(body.decode("utf-8-sig"))
        except ValueError as error:
            raise StepError(f"the response is not JSON: {error}") from None
        return json_path(path)(document)

    def _in_markup(self, body: bytes, charset: str | None) -> Any:
        from lxml import etree

        from noeva_dagster.formats.documents.paths import SAFE_XML, xml_path

        try:
            root = etree.fromstring(body, etree.XMLParser(encoding=charset, **SAFE_XML))
        except etree.XMLSyntaxError as error:
            if b"<html" not in body[:2000].lower():
                raise StepError(f"the response is not XML: {error.msg}") from None
            root = etree.fromstring(body, etree.HTMLParser(encoding=charset))
        found = xml_path(self.xpath or "", self.namespaces)(root)
        if not found:
            return None
        return found[0] if len(found) == 1 else found
