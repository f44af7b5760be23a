"""The steps that drive the run's one browser."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from noeva_dagster.clients.browser import open_browser
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Addressed
from noeva_dagster.model.errors import OptionError, StepError, TimedOut
from noeva_dagster.model.options import Duration, Text, Value, seconds
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.security.quoting.web import filled_javascript, filled_url
from noeva_dagster.state.staging import staged
from noeva_dagster.tasks.task import Task

if TYPE_CHECKING:
    from playwright.async_api import Page

_SCREENSHOT_MS = 5000


class InBrowser(Task):
    one_process = True

    async def act(self, page: "Page", context: StepContext) -> Any:
        raise NotImplementedError

    def perform(self, given: pl.DataFrame, context: StepContext) -> str:
        browser = context.run.tasks.shared.get(open_browser)
        try:
            return as_text(browser.do(lambda: self.act(browser.page, context), self.limit_ms))
        except StepError as error:
            message = self._with_selector(error)
            with suppress(StepError):
                path = context.run.folder.path / f"{self.name}.png"
                browser.do(lambda: browser.page.screenshot(path=path), _SCREENSHOT_MS)
                message += f"; the page is shown in {path}"
            raise StepError(message) from error

    def _with_selector(self, error: StepError) -> str:
        selector = getattr(self, "selector", None)
        if not selector:
            return str(error)
        if isinstance(error, TimedOut):
            return f"waiting for `{selector}` {error}"
        return f"`{selector}`: {error}"


class Navigate(InBrowser):
    """Opens a page in the run's browser. A status of 400 or more fails the step. Its output is the page's address."""

    action: Literal["navigate"] = "navigate"
    url: Text
    """A placeholder at its very start is the address itself. Any other is percent-encoded."""

    quoted = frozenset({"url"})
    example = "{name: portal, action: navigate, url: 'https://example.com/login'}"

    async def act(self, page: "Page", context: StepContext) -> str:
        url = filled_url(self.url, context.run.values)
        if self.url.startswith("{{") and not url.lower().startswith(("http://", "https://")):
            raise StepError("an address from a placeholder must start with http:// or https://")
        response = await page.goto(url)
        if response and response.status >= 400:
            raise StepError(f"{url.partition('?')[0]} answered {response.status}")
        return page.url


class OnElement(InBrowser):
    selector: Text
    """CSS, or any selector of Playwright's. The step waits for the element."""


class Click(OnElement):
    """Clicks an element."""

    action: Literal["click"] = "click"

    example = "{name: submit, action: click, selector: 'button[type=submit]'}"

    async def act(self, page: "Page", context: StepContext) -> None:
        await page.locator(self.selector).click()


class Type(OnElement):
    """Replaces the text of a field."""

    action: Literal["type"] = "type"
    text: Value | None = None
    """What the field then holds."""
    secret: Text | None = None
    """Instead of `text`, a name in the vault."""

    example = "{name: user, action: type, selector: '#user', text: office}"

    def check(self) -> None:
        if (self.text is None) == (self.secret is None):
            raise OptionError("give either `text` or `secret`")

    async def act(self, page: "Page", context: StepContext) -> None:
        text = context.run.secrets.get(self.secret) if self.secret else self.text
        await page.locator(self.selector).fill(text or "")


class Wait(OnElement):
    """Waits for an element."""

    action: Literal["wait"] = "wait"
    state: Literal["visible", "hidden", "attached", "detached"] = "visible"
    """What it must become."""

    example = "{name: signed_in, action: wait, selector: '#statements'}"

    async def act(self, page: "Page", context: StepContext) -> None:
        await page.locator(self.selector).first.wait_for(state=self.state)


class WaitLoad(InBrowser):
    """Waits until the page has loaded."""

    action: Literal["wait_load"] = "wait_load"
    state: Literal["load", "domcontentloaded", "networkidle"] = "load"
    """How far."""

    example = "{name: loaded, action: wait_load}"

    async def act(self, page: "Page", context: StepContext) -> None:
        await page.wait_for_load_state(self.state)


class Screenshot(InBrowser, Addressed):
    """Saves the page as a PNG. Its output is the path."""

    action: Literal["screenshot"] = "screenshot"
    to: Text
    """The file."""
    selector: Text | None = None
    """Only this element."""

    locations = frozenset({"to"})
    example = "{name: proof, action: screenshot, to: 'proofs/{{run_date}}.png'}"

    async def act(self, page: "Page", context: StepContext) -> str:
        if self.selector:
            picture = await page.locator(self.selector).screenshot()
        else:
            picture = await page.screenshot(full_page=True)
        with staged(context.path(self.to), owner=context.run.owner_of(self.name)) as file:
            file.write_bytes(picture)
        return str(context.path(self.to))


class Evaluate(InBrowser):
    """Runs JavaScript in the page. Its output is the result: a text as it is, anything else as JSON."""

    action: Literal["evaluate"] = "evaluate"
    expression: Text
    """A placeholder is a string, bare or inside any quotes."""

    quoted = frozenset({"expression"})
    example = "{name: title, action: evaluate, expression: document.title, output: TITLE}"

    async def act(self, page: "Page", context: StepContext) -> Any:
        return await page.evaluate(filled_javascript(self.expression, context.run.values))


class GetHtml(InBrowser):
    """Its output is the page's HTML."""

    action: Literal["get_html"] = "get_html"
    selector: Text | None = None
    """Only what is inside this element."""

    example = "{name: table, action: get_html, selector: '#statements', output: TABLE}"

    async def act(self, page: "Page", context: StepContext) -> str:
        if self.selector:
            return await page.locator(self.selector).inner_html()
        return await page.content()


class Sleep(Task):
    """Waits. It needs no browser, and a timeout counts only if it is given."""

    action: Literal["sleep"] = "sleep"
    duration: Duration
    """Such as `500ms`."""

    example = "{name: pause, action: sleep, duration: 2s}"

    def perform(self, given: pl.DataFrame, context: StepContext) -> None:
        if self.has_own_limit and 0 < self.limit_ms < seconds(self.duration) * 1000:
            time.sleep(self.limit_ms / 1000)
            raise TimedOut(self.limit_ms)
        time.sleep(seconds(self.duration))
