"""Decodes an OFX file by what its header declares."""

import re

from noeva_dagster.formats.options import TextOptions
from noeva_dagster.formats.signatures import STATEMENT_BYTES, marked_encoding
from noeva_dagster.model.errors import UnreadableFile

_IN_XML = re.compile(r"""encoding\s*=\s*["']([\w-]+)""", re.IGNORECASE)
_IN_SGML = re.compile(r"(?:ENCODING|CHARSET):\s*(UTF-?8|UNICODE|[A-Z_-]*(?:125\d|8859[-_]\d+))", re.IGNORECASE)
_UNICODE_OR_ASCII = re.compile(r"UTF-?8|UNICODE|(US-?)?ASCII")
_COMMON_IN_UTF8 = re.compile(rb"\xc3[\x80-\xbf]|\xe2[\x80-\x84][\x80-\xbf]")  # accents, quotes, dashes and the euro


def decoded(content: bytes, options: TextOptions) -> str:
    if options.chosen_encoding:
        return content.decode(options.chosen_encoding)
    encoding = marked_encoding(content) or _declared_encoding(content)
    if encoding == "utf-8":
        return content.decode(options.encoding)
    if encoding != "utf-16" and _looks_like_utf8(content):
        raise UnreadableFile(
            "the file declares another encoding, but looks like UTF-8; set `encoding` to the right one"
        )
    try:
        return content.decode(encoding)
    except (LookupError, UnicodeError):
        cause = "the file is not in the encoding that it declares; set `encoding`"
        raise UnreadableFile(cause, found=encoding) from None


def _declared_encoding(content: bytes) -> str:
    """Returns Python's name for it. A file that declares none, or ASCII, is read as UTF-8."""
    header = content[:STATEMENT_BYTES].decode("latin-1").upper().partition("<OFX")[0]
    declared = _IN_XML.search(header) or _IN_SGML.search(header)
    if not declared or _UNICODE_OR_ASCII.fullmatch(declared[1]):
        return "utf-8"
    label = declared[1]
    if code_page := re.search(r"125\d$", label):
        return f"cp{code_page[0]}"
    if part := re.search(r"8859[-_](\d+)$", label):
        # As in a browser: cp1252 has the euro and quotes where part 1 has only control characters.
        return "cp1252" if part[1] == "1" else f"iso-8859-{part[1]}"
    return label


def _looks_like_utf8(content: bytes) -> bool:
    if content.isascii():
        return False
    try:
        content.decode("utf-8")
    except UnicodeError:
        return _COMMON_IN_UTF8.search(content) is not None  # a bank may cut a name in the middle of a character
    return True
