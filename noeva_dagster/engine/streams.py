"""Hands records from step to step within one process. The store is the truth; this only spares reading it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import polars as pl

from noeva_dagster.state.batches import Batches
from noeva_dagster.state.run_folder import RunFolder


class Follower(Protocol):
    """The next step of a stage, which works on each batch of a stream as soon as it is made."""

    name: str

    def feed(self, records: pl.DataFrame) -> None: ...

    def abandon(self) -> None:
        """Drops its work. In its turn the step then starts anew, from the stored stream."""


StartFollower = Callable[[pl.DataFrame], Follower | None]  # it is given the stream's columns


class Streams:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._reads_left: Counter[str] = Counter()
        self._held: dict[str, Batches] = {}
        self._starters: Mapping[str, StartFollower] = {}
        self._followers: dict[str, Follower] = {}

    def expect(self, reads: Iterable[str], followers: Mapping[str, StartFollower]) -> None:
        """A stream may stay in memory until it has been read as often as it is named in `reads`."""
        self._reads_left.update(reads)
        self._starters = followers

    def is_awaited(self, stream: str) -> bool:
        """Says whether a step other than its follower will read the stream."""
        followers = 1 if stream in self._followers else 0
        return self._reads_left[stream] > followers

    def hold(self, stream: str, batches: Batches) -> None:
        self._held[stream] = batches

    def peek(self, stream: str) -> Batches:
        """Unlike `take`, this does not count as a read."""
        return self._held[stream] if stream in self._held else self._folder.batches(stream)

    def take(self, stream: str) -> Batches:
        batches = self.peek(stream)
        self.skip([stream])
        return batches

    def skip(self, streams: Iterable[str]) -> None:
        for stream in streams:
            self._reads_left[stream] -= 1
            if self._reads_left[stream] <= 0:
                self._held.pop(stream, None)

    def start_follower(self, stream: str, empty: pl.DataFrame) -> Follower | None:
        start = self._starters.get(stream)
        follower = start(empty) if start else None
        if follower:
            self._followers[stream] = follower
        return follower

    def take_follower(self, step: str) -> Follower | None:
        """Gives the work that this step has done before its turn, if it has done any."""
        for stream, follower in self._followers.items():
            if follower.name == step:
                return self._followers.pop(stream)
        return None

    def abandon_follower(self, stream: str) -> None:
        follower = self._followers.pop(stream, None)
        if follower:
            follower.abandon()

    def close(self) -> None:
        for stream in list(self._followers):
            self.abandon_follower(stream)
        self._held.clear()
