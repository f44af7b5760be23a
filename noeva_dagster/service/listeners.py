"""Folders and Redis lists. Each listens on a thread until `stopped`, and outlasts the absence of what it listens to."""

import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path

from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from noeva_dagster.model.errors import MissingExtra, describe

_LOG = logging.getLogger(__name__)
_READING = ("opened", "closed_no_write")  # what a run's own reading causes

Notice = Callable[[], None]


def _identity(folder: Path) -> tuple[int, int] | None:
    try:
        found = folder.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


def watch_folder(folder: Path, notice: Notice, stopped: threading.Event) -> None:
    class Handler(FileSystemEventHandler):
        def on_any_event(self, event: FileSystemEvent) -> None:
            if (
                event.event_type not in _READING
                and ".noeva" not in Path(os.fsdecode(event.src_path)).relative_to(folder).parts
            ):
                notice()

    while not stopped.is_set():
        if (watched := _identity(folder)) is None:
            stopped.wait(1)
            continue
        observer = Observer()
        observer.schedule(Handler(), str(folder), recursive=True)
        try:
            observer.start()
        except OSError as error:
            _LOG.warning("Cannot watch %s, so only polling will see it: %s", folder, describe(error))
            return
        notice()  # for what came while nobody was watching
        while (
            not stopped.wait(1) and _identity(folder) == watched and all(each.is_alive() for each in observer.emitters)
        ):
            pass
        observer.stop()


def watch_list(url: str, name: str, password: str | None, notice: Notice, stopped: threading.Event) -> None:
    try:
        import redis
    except ImportError:
        raise MissingExtra("a `queue` event", "redis") from None
    is_down = False
    with redis.Redis.from_url(url, password=password, socket_timeout=5, socket_connect_timeout=5) as client:
        while not stopped.is_set():
            try:
                if client.blpop([name], timeout=1) or is_down:
                    notice()
                is_down = False
            except redis.RedisError as error:
                if not is_down:
                    _LOG.warning("The Redis list `%s` is out of reach; polling goes on. %s", name, describe(error))
                is_down = True
                stopped.wait(2)
