"""The cells of an xlsx sheet through polars, where its XML is as spreadsheets write it. It is nine times faster.

Each piece of the text must fit a pattern that leaves it one meaning. At any doubt, `xlsx_reader` goes on from there.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO

import polars as pl

from noeva_dagster.formats.sheets.sheets import CELL_SCHEMA, Irregular
from noeva_dagster.formats.tables.grid import ERROR_CELL, PLAIN, TYPED_CELL
from noeva_dagster.model.threads import map_ahead

NumberReader = Callable[[str], tuple[str, str]]
_BLOCK = 4_000_000  # bytes
_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'"}
_TEXT = rf"(?:[^<&\x00-\x08\x0b-\x1f]|{'|'.join(_ENTITIES)})*"
_ATTRIBUTES = r'(?: [a-zA-Z0-9:]+="[^"<&]*")*'
_ROW_TAGS = rf'(?:</row>(?:<row r="[0-9]+"{_ATTRIBUTES}(?:/>|></row>))*(?:<row r="[0-9]+"{_ATTRIBUTES}>)?)?'
_STRING = rf'<t(?: xml:space="preserve")?>{_TEXT}</t>'
_VALUE = rf"(?:<f{_ATTRIBUTES}(?:/>|>{_TEXT}</f>))?<v>{_TEXT}</v>"
_CELL = (
    r'^[A-Z]{1,3}[0-9]{1,7}"(?: s="[0-9]+")?'
    rf'(?:(?: t="(?:s|n|str|e|b)")?(?:/>|>(?:{_VALUE})?</c>)| t="inlineStr"><is>{_STRING}</is></c>){_ROW_TAGS}$'
)
# Up to 15 digits, a number that is written in its shortest form stays as it is.
_PLAIN_NUMBER = r"^(?:0|-?[1-9][0-9]*|-?(?:0|[1-9][0-9]*)\.[0-9]*[1-9])$"
_START = (
    rb'(?:\xef\xbb\xbf)?(?:<\?xml version="1\.0"(?: encoding="(?i:utf-8)")?(?: standalone="\w+")?\?>\s*)?<%b xmlns="'
)


def shared_strings(content: bytes, exactly: Callable[[str], str]) -> pl.Series:
    """`exactly` reads what is inside one `si` element."""
    if not re.match(_START % b"sst", content) or b"<!" in content or b"<si " in content or b"<si/" in content:
        raise Irregular
    items = _pieces(content.rstrip().removesuffix(b"</sst>"), "<si>").str.strip_suffix("</si>")
    texts = _unescaped(_between(items, ">", "<"))
    others = (~items.str.contains(f"^{_STRING}$") | items.str.contains("_x", literal=True)).arg_true()
    return texts.scatter(others, list(map(exactly, items[others]))) if len(others) else texts


@dataclass(frozen=True)
class FastCells:
    strings: pl.Series
    styles: Mapping[str, NumberReader]
    default_style: NumberReader
    is_uncalculated: bool

    def of(self, stream: IO[bytes]) -> Iterator[pl.DataFrame]:
        """Those that hold something, in blocks of whole rows."""
        return map_ahead(self._cells, _blocks(stream))

    def _cells(self, block: bytes) -> pl.DataFrame:
        start, pieces = block.partition(b'<c r="')[0].decode(errors="replace"), _pieces(block, '<c r="')
        if not (pieces.str.contains(_CELL).all() and pl.Series([f"</row>{start}"]).str.contains(f"^{_ROW_TAGS}$")[0]):
            raise Irregular
        cells = _places(pieces, start).with_columns(_saved(pieces)).with_columns(has_formula=pieces.str.contains("<f"))
        is_unsaved = (pl.col("text") == "") | ((pl.col("text") == "0") & self.is_uncalculated)
        if cells.select((pl.col("has_formula") & is_unsaved).any()).item():
            raise Irregular
        groups = cells.filter(pl.col("text") != "").partition_by("head", as_dict=True)
        read = (
            same.select("row", "position").hstack(self._read(str(head), same["text"]))
            for (head,), same in groups.items()
        )
        return pl.concat([CELL_SCHEMA.to_frame(), *read]).filter(pl.col("text") != "")

    def _read(self, head: str, saved: pl.Series) -> pl.DataFrame:
        """The texts and kinds of cells that have the same attributes."""
        attributes = dict(re.findall(r'(\w)="(\w+)"', head))
        kind = attributes.get("t", "n")
        if kind == "n":
            return _numbers(saved, self.styles.get(attributes.get("s", "0"), self.default_style))
        if kind == "s":
            numbers = saved.cast(pl.UInt32, strict=False)
            if numbers.has_nulls() or (numbers >= len(self.strings)).any():
                raise Irregular
            texts = self.strings.gather(numbers)
        elif saved.str.contains("_x", literal=True).any():
            raise Irregular
        else:
            texts = saved.is_in(["1", "true"]).cast(pl.String) if kind == "b" else _unescaped(saved)
        return texts.to_frame("text").with_columns(kind=pl.lit({"b": TYPED_CELL, "e": ERROR_CELL}.get(kind, PLAIN)))


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    head, found, rest = stream.read(_BLOCK).partition(b"<sheetData>")
    if not (found and re.match(_START % b"worksheet", head)) or b"<!" in head:
        raise Irregular
    while (end := rest.rfind(b"</sheetData>")) < 0:
        if not (end := rest.rfind(b"</row>") + 1) or not (more := stream.read(_BLOCK)):
            raise Irregular
        yield rest[: end + 5]
        rest = rest[end + 5 :] + more
    yield rest[:end]


def _pieces(content: bytes, start: str) -> pl.Series:
    """What follows each `start`."""
    try:
        return pl.Series([content]).cast(pl.String).str.split(start).explode()[1:]
    except pl.exceptions.PolarsError:  # not UTF-8
        raise Irregular from None


def _between(texts: pl.Series, start: str, end: str) -> pl.Series:
    return texts.str.splitn(start, 2).struct[1].str.splitn(end, 2).struct[0]


def _unescaped(texts: pl.Series) -> pl.Series:
    return texts.str.replace_many(_ENTITIES) if texts.str.contains("&", literal=True).any() else texts


def _saved(pieces: pl.Series) -> pl.Series:
    values = _between(pieces, "<v>", "<")
    if len(inline := (values.is_null() & pieces.str.contains("<is>", literal=True)).arg_true()):
        values = values.scatter(inline, _between(pieces[inline].str.splitn("<is>", 2).struct[1], ">", "<"))
    return values.fill_null("").alias("text")


def _places(pieces: pl.Series, start: str) -> pl.DataFrame:
    """Each cell's row, position and other attributes. Its row must be that of its `row` element."""
    place, rest = pieces.str.splitn('"', 2).struct.unnest()
    letters = place.str.strip_chars_end("0123456789")
    positions = {each: position_of(each) for each in letters.unique()}
    rows = place.str.slice(letters.str.len_bytes()).cast(pl.UInt32)
    before = pl.concat([pl.Series([f"</row>{start}"]), pieces[:-1].alias("")])[: len(pieces)]
    firsts = before.str.contains("</row>", literal=True)
    stated = before.filter(firsts).str.extract(r'<row r="([0-9]{1,7})"[^>/]*(?:"[^>]*")?>$').cast(pl.UInt32)
    cells = pl.DataFrame(
        {
            "row": rows,
            "position": letters.replace_strict(positions, return_dtype=pl.UInt32),
            "head": rest.str.splitn(">", 2).struct[0],
        }
    )
    order = cells.select(pl.col("row").cast(pl.Int64) * 100_000 + pl.col("position")).to_series().diff()
    is_as_stated = firsts.equals(rows.ne_missing(rows.shift())) and stated.equals(rows.filter(firsts))
    if not is_as_stated or (order <= 0).any():
        raise Irregular
    return cells


def _numbers(saved: pl.Series, read: NumberReader) -> pl.DataFrame:
    cells = saved.to_frame("text").with_columns(kind=pl.lit(TYPED_CELL))
    is_plain = saved.str.contains(_PLAIN_NUMBER) & (saved.str.len_bytes() <= 15) & (read("1") == ("1", TYPED_CELL))
    if (others := saved.filter(~is_plain).unique()).is_empty():
        return cells
    try:
        texts, kinds = zip(*map(read, others.to_list()), strict=True)
    except (ArithmeticError, ValueError):
        raise Irregular from None
    return cells.select(
        text=pl.col("text").replace(others, pl.Series(texts)),
        kind=pl.col("text").replace_strict(others, pl.Series(kinds), default=TYPED_CELL),
    )


def position_of(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters.upper()))) - 1
