"""Listens for the events of every service in a workspace, and follows changes to the definitions."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from noeva_dagster.definition.loading import definition_files, load_each
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.service import Event
from noeva_dagster.model.errors import NoevaError, describe
from noeva_dagster.model.options import seconds
from noeva_dagster.security.vault import Secrets
from noeva_dagster.service.listeners import Notice, watch_folder, watch_list
from noeva_dagster.state.check_requests import CheckRequests

_LOG = logging.getLogger(__name__)
_SIGNALS = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2", "SIGHUP") if hasattr(signal, name)]
_POLL_EVERY = 0.1  # seconds
_RELOAD_EVERY = 5  # seconds
_QUIET = 0.2  # seconds without an event, after which a burst is over even if there is no `delay`
_LONGEST_BURST = 10  # seconds beyond its delay for which a stream of events can put a check off


class Debouncer:
    """Turns many events into one request for a check."""

    def __init__(self, requests: CheckRequests, delay: float) -> None:
        self._requests = requests
        self._delay = max(delay, _QUIET)
        self._last_event = 0.0
        self._last_answered = 0.0  # the last event of the latest burst that is over
        self._burst_began: float | None = None

    def notice(self) -> None:
        """Notes an event. It is safe to call from any thread and from a signal handler."""
        self._last_event = time.monotonic()

    def ask_if_over(self) -> None:
        """Asks for a check if a burst of events is over, or has gone on for too long."""
        last_event = self._last_event  # read once, since another thread may set it
        if last_event == self._last_answered:
            return
        if self._burst_began is None:
            self._burst_began = last_event
        now = time.monotonic()
        is_over = now >= last_event + self._delay
        is_too_long = now >= self._burst_began + self._delay + _LONGEST_BURST
        if is_over or is_too_long:
            self._requests.add()
            self._burst_began = None
        if is_over:
            self._last_answered = last_event


@dataclass(frozen=True)
class _Subscription:
    """One of a trigger's `events`, while it is listened for."""

    event: Event
    debouncer: Debouncer


class _Listening:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._subscriptions: list[_Subscription] = []
        self._outdated = threading.Event()  # stops the threads that listen for today's definitions
        self._modified: dict[Path, int] | None = None  # the time of each definition, when they were loaded

    def on_signal(self, number: int, _: object) -> None:
        name = signal.Signals(number).name
        subscribed = [subscription for subscription in self._subscriptions if subscription.event.signal == name]
        for subscription in subscribed:
            subscription.debouncer.notice()
        if number == signal.SIGHUP and not subscribed:  # the terminal has gone
            signal.raise_signal(signal.SIGINT)

    def listen(self, stopped: threading.Event) -> None:
        reload_at = 0.0
        while not stopped.is_set():
            try:
                if time.monotonic() > reload_at:
                    reload_at = time.monotonic() + _RELOAD_EVERY
                    self._reload()
                for subscription in self._subscriptions:
                    subscription.debouncer.ask_if_over()
            except (NoevaError, OSError) as error:
                _LOG.warning("Events: %s", describe(error))
                stopped.wait(_RELOAD_EVERY)
            stopped.wait(_POLL_EVERY)
        self._outdated.set()

    def _reload(self) -> None:
        modified = {file: file.stat().st_mtime_ns for file in definition_files(self._folder)}
        if modified == self._modified:
            return
        self._modified = modified
        self._outdated.set()
        self._outdated = threading.Event()
        pipelines, _broken = load_each(self._folder)
        subscriptions = []
        for pipeline in pipelines:
            subscriptions += self._subscribe(pipeline.bind())
        self._subscriptions = subscriptions

    def _subscribe(self, pipeline: Pipeline) -> list[_Subscription]:
        if pipeline.trigger is None:
            return []
        home = pipeline.home
        requests = CheckRequests(home, pipeline.name)
        requests.add()  # for what happened while nobody listened
        subscriptions = []
        for event in pipeline.trigger.events:
            debouncer = Debouncer(requests, seconds(event.delay))
            if event.watch:
                folder = pipeline.folder / Path(pipeline.working_dir).expanduser() / Path(event.watch).expanduser()
                _in_background(watch_folder, folder, debouncer.notice, self._outdated)
            elif event.queue:
                _in_background(_watch_queue, event, Secrets(home), debouncer.notice, self._outdated)
            subscriptions.append(_Subscription(event, debouncer))
        return subscriptions


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _watch_queue(event: Event, secrets: Secrets, notice: Notice, stopped: threading.Event) -> None:
    assert event.queue and event.list
    try:
        password = secrets.get(event.password) if event.password else None
        watch_list(event.queue, event.list, password, notice, stopped)
    except NoevaError as error:
        _LOG.warning("The Redis list `%s` is not listened to: %s", event.list, error)


@contextmanager
def listening(folder: Path) -> Iterator[None]:
    """Listens during the block. The main thread must enter it, since no other can take signals."""
    listener = _Listening(folder)
    stopped = threading.Event()
    for number in _SIGNALS:
        is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not is_under_nohup:
            signal.signal(number, listener.on_signal)
    _in_background(listener.listen, stopped)
    try:
        yield
    finally:
        stopped.set()
