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
    """Returns what tells this folder from another that takes its name, or None if it is not there."""
    try:
        found = folder.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino


class _FolderChanges(FileSystemEventHandler):
    """Tells of each change in a folder, except those that a run causes by itself."""

    def __init__(self, folder: Path, notice: Notice) -> None:
        self._folder = folder
        self._notice = notice

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type in _READING:
            return
        changed = Path(os.fsdecode(event.src_path)).relative_to(self._folder)
        if ".noeva" not in changed.parts:
            self._notice()


def watch_folder(folder: Path, notice: Notice, stopped: threading.Event) -> None:
    while not stopped.is_set():
        watched = _identity(folder)
        if watched is None:
            stopped.wait(1)
            continue
        observer = Observer()
        observer.schedule(_FolderChanges(folder, notice), str(folder), recursive=True)
        try:
            observer.start()
        except OSError as error:
            _LOG.warning("Cannot watch %s, so only polling will see it: %s", folder, describe(error))
            return
        notice()  # for what came while nobody was watching
        while not stopped.wait(1):
            is_same_folder = _identity(folder) == watched
            is_observed = all(emitter.is_alive() for emitter in observer.emitters)
            if not (is_same_folder and is_observed):
                break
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
                item = client.blpop([name], timeout=1)
                if item or is_down:  # work may have come while the list was out of reach
                    notice()
                is_down = False
            except redis.RedisError as error:
                if not is_down:
                    _LOG.warning("The Redis list `%s` is out of reach; polling goes on. %s", name, describe(error))
                is_down = True
                stopped.wait(2)
