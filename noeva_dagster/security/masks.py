"""Keeps texts, such as secrets, out of whatever is shown or logged."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, unquote

import polars as pl

from noeva_dagster.model.placeholders import PLACEHOLDER

MASK = "***"
SHORTEST = 4  # characters; masking a shorter text would garble everything and hide nothing
_LONGEST_CUT = 500
SHORTEST_SEALED = 8  # characters; a shorter text of a definition is a word that any message may hold
_BETWEEN_NAMES = re.compile(r"[/\\:?#&@\n]")  # in a path or a URL
_WORD = re.compile(r"\w[\w.-]*\w")

Sink = Callable[[bytes], object]


@dataclass(frozen=True)
class _StreamMasks:
    """The hidden texts as bytes, for a stream that may be cut anywhere."""

    pattern: re.Pattern[bytes]
    beginnings: set[bytes]  # each start of a hidden text, short of the whole
    longest: int

    def masked(self, data: bytes) -> bytes:
        return self.pattern.sub(MASK.encode(), data)

    def safe_end(self, data: bytes) -> int:
        """Returns how much of the data can be masked now, whatever follows it."""
        end = len(data)
        for start in range(max(0, len(data) - self.longest), len(data)):
            if data[start:] in self.beginnings:
                end = start
                break
        # The cut must not fall within a hidden text that is already whole.
        for found in self.pattern.finditer(data):
            if found.start() < end < found.end():
                return found.start()
        return end


class Masks:
    """The texts to hide, and ways to put `***` in their place in a text, a frame or a stream."""

    def __init__(self, hidden: Iterable[str] = ()) -> None:
        self._spellings: set[str] = set()
        self._parts: set[str] = set()  # of sealed texts; they are masked in messages, and not in records
        self.add(hidden)

    def __bool__(self) -> bool:
        return bool(self._spellings or self._parts)

    def add(self, hidden: Iterable[str]) -> None:
        """Hides these texts, also as JSON and a URL would spell them, and line by line."""
        for text in hidden:
            if len(text) < SHORTEST:
                continue
            in_json = json.dumps(text)[1:-1]
            in_url = quote(text, safe="")
            spellings = [text.strip(), in_json, in_url, *text.splitlines()]
            self._spellings |= {spelling for spelling in spellings if len(spelling.strip()) >= SHORTEST}
        for cached in ("_in_text", "_in_bytes"):
            vars(self).pop(cached, None)

    def add_parts_of(self, sealed: str) -> None:
        """A message seldom has a text as it was written: a path is resolved, and an error quotes one word."""
        without_placeholders = PLACEHOLDER.sub("/", sealed)
        for name in _BETWEEN_NAMES.split(without_placeholders):
            if name.strip(". ~"):
                self._parts |= {name.strip(), quote(name), unquote(name)}
        self._parts |= {word for word in _WORD.findall(without_placeholders) if len(word) >= SHORTEST_SEALED}
        vars(self).pop("_in_text", None)

    def plus(self, sealed: Iterable[str]) -> "Masks":
        """Gives these masks together with those for the texts of a sealed step."""
        texts = list(sealed)
        more = Masks(text for text in texts if len(text) >= SHORTEST_SEALED)
        more._spellings |= self._spellings
        more._parts |= self._parts
        for text in texts:
            more.add_parts_of(text)
        return more

    def text(self, text: str) -> str:
        return self._in_text.sub(MASK, text) if self else text

    def frame(self, records: pl.DataFrame) -> pl.DataFrame:
        if not self._spellings:
            return records
        return records.select(self._column(pl.nth(n), dtype) for n, dtype in enumerate(records.dtypes))

    @contextmanager
    def stream(self, sink: Sink) -> Iterator[Sink]:
        """Holds back what may be the start of a hidden text, since the rest may come with the next piece."""
        held = b""

        def masked(piece: bytes) -> None:
            nonlocal held
            if not self._spellings:
                sink(piece)
                return
            masks = self._in_bytes
            data = held + piece
            end = masks.safe_end(data)
            held = data[end:]
            sink(masks.masked(data[:end]))

        try:
            yield masked
        finally:
            if held:
                sink(self._in_bytes.masked(held))

    @property
    def _whole_or_cut(self) -> list[str]:
        """A message may have cut a value short before it gets here. Longest first, so that each is masked whole."""
        cut = {f"{text[:n]}…" for text in self._spellings for n in range(SHORTEST, min(len(text), _LONGEST_CUT))}
        return sorted(self._spellings | cut, key=len, reverse=True)

    @cached_property
    def _in_text(self) -> re.Pattern[str]:
        long_parts = {part for part in self._parts if len(part) >= SHORTEST_SEALED}
        anywhere = sorted({*self._whole_or_cut, *long_parts}, key=len, reverse=True)
        patterns = [re.escape(text) for text in anywhere]
        # A short part is masked only where it starts a name in a path, and no letter follows.
        for part in sorted(self._parts - long_parts, key=len, reverse=True):
            patterns.append(rf"(?<=[/\\#]){re.escape(part)}(?![^\W\d_])")
        return re.compile("|".join(patterns))

    @cached_property
    def _in_bytes(self) -> _StreamMasks:
        encoded = sorted((text.encode(errors="replace") for text in self._spellings), key=len, reverse=True)
        return _StreamMasks(
            pattern=re.compile(b"|".join(map(re.escape, encoded))),
            beginnings={text[:length] for text in encoded for length in range(1, len(text))},
            longest=len(encoded[0]),
        )

    def _column(self, values: pl.Expr, dtype: object) -> pl.Expr:
        if dtype == pl.String:
            return values.str.replace_many(self._whole_or_cut, [MASK], leftmost=True)
        if isinstance(dtype, pl.List):
            return values.list.eval(self._column(pl.element(), dtype.inner))
        if isinstance(dtype, pl.Struct):
            return values.struct.with_fields(self._column(pl.field(part.name), part.dtype) for part in dtype.fields)
        return values
