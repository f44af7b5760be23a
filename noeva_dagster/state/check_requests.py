"""Requests for a service's check. Each is an empty file, named after the moment from which it is due."""

import time
import uuid

from noeva_dagster.state.home import Home


class CheckRequests:
    def __init__(self, home: Home, pipeline: str) -> None:
        self._folder = home.create().path / "asks" / pipeline

    def add(self, delay: float = 0) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / f"{time.time() + delay}_{uuid.uuid4().hex[:8]}").touch()

    def take_due(self) -> bool:
        """Removes the requests that are due, and says whether there were any. They make one check."""
        now = time.time()
        due = [ask for ask in self._folder.glob("[0-9]*_*") if float(ask.name.partition("_")[0]) <= now]
        for ask in due:
            ask.unlink(missing_ok=True)
        return bool(due)
