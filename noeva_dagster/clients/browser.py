"""One Chromium page. Playwright runs on a thread of its own, so that a step can give up on a page that hangs."""

import asyncio
import os
import shutil
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeVar

from noeva_dagster.model.errors import MissingExtra, StepError, TimedOut

if TYPE_CHECKING:
    from playwright.async_api import Page

Result = TypeVar("Result")

_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_STARTING_MS = 60_000
_CLOSING_MS = 10_000


class Browser:
    page: "Page"

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def do(self, work: Callable[[], Awaitable[Result]], timeout_ms: int) -> Result:
        from playwright.async_api import Error

        async def done() -> Result:
            return await work()

        future = asyncio.run_coroutine_threadsafe(done(), self._loop)
        try:
            return future.result(timeout_ms / 1000 or None)
        except TimeoutError:
            raise TimedOut(timeout_ms) from None
        except Error as error:
            raise StepError(error.message.strip().partition("\n")[0]) from error
        finally:
            future.cancel()


@contextmanager
def open_browser() -> Iterator[Browser]:
    """If this process is killed, Playwright's driver sees its pipe close and ends the browser."""
    try:
        from playwright.async_api import async_playwright
    except ImportError:
        raise MissingExtra("a browser step", "browser") from None
    executable = next(filter(None, map(shutil.which, _NAMES)), None)
    if executable is None:
        raise StepError(f"no browser on PATH; looked for {', '.join(_NAMES)}")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox refuses root
    with _event_loop() as loop:
        browser = Browser(loop)
        playwright = browser.do(async_playwright().start, _STARTING_MS)

        async def start() -> "Page":
            chromium = await playwright.chromium.launch(
                executable_path=executable, args=_FLAGS, chromium_sandbox=not is_root, handle_sigint=False
            )
            return await chromium.new_page()

        try:
            browser.page = browser.do(start, _STARTING_MS)
            browser.page.set_default_timeout(0)
            yield browser
        finally:
            with suppress(StepError):
                browser.do(playwright.stop, _CLOSING_MS)


@contextmanager
def _event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
