"""Recognises a file's format by its first bytes. Readers use it to say what a file is when it is not theirs."""

import codecs
import re
from dataclasses import dataclass
from typing import BinaryIO

from noeva_dagster.model.errors import UnreadableFile

SIGNATURE_BYTES = 512
STATEMENT_BYTES = 8192  # a bank statement may have an envelope or a long header before its first tag


@dataclass(frozen=True)
class Signature:
    pattern: bytes  # which the start of such a file matches
    description: str  # the end of a message such as "the file is not CSV but …"

    def matches(self, start: bytes) -> bool:
        return re.match(self.pattern, start) is not None


ODS = Signature(
    rb"(?s)PK\x03\x04.{26}mimetype.{0,40}opendocument\.spreadsheet", "an OpenDocument workbook; set `format: ods`"
)
ZIP = Signature(rb"PK\x03\x04", "an Excel workbook or another zip archive; for a workbook, set `format: xlsx`")
XLS = Signature(
    rb"\xd0\xcf\x11\xe0", "an old Excel workbook, for which set `format: xls`, or a workbook with a password"
)
PARQUET = Signature(rb"PAR1\x15", "a Parquet file; set `format: parquet`")
PDF = Signature(rb"%PDF-", "a PDF document")
GZIP = Signature(rb"\x1f\x8b", "a gzip archive")
HTML = Signature(
    rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml.*?>\s*)?(?><!--.*?-->\s*)*<(!doctype\s+html|html|head|body|table|meta|style|div)\b",
    "an HTML page: a table, for which set `format: html`, or an error page saved by a failed download",
)
OFX = Signature(rb"(?s)(\xef\xbb\xbf)?\s*(OFXHEADER:|<\?xml.*<\?OFX )", "an OFX statement; set `format: ofx`")
XML = Signature(rb"(\xef\xbb\xbf)?\s*<\?xml\b", "an XML document")

# The more special comes first: an ods workbook is a zip archive too, and HTML or OFX may be XML.
_SIGNATURES = (ODS, ZIP, XLS, PARQUET, PDF, GZIP, HTML, OFX, XML)
# Shorter than the signatures, so that a file whose start is damaged is called damaged by its own reader.
_MAGIC_NUMBERS = {"xlsx": b"PK", "ods": b"PK", "xls": b"\xd0\xcf\x11\xe0", "Parquet": b"PAR1"}
_BYTE_ORDER_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16", codecs.BOM_UTF8: "utf-8"}


def start_of(stream: BinaryIO, size: int = SIGNATURE_BYTES) -> bytes:
    """Returns the file's first bytes, and rewinds the stream."""
    start = stream.read(size)
    stream.seek(0)
    return start


def recognise(start: bytes) -> Signature | None:
    """Gives None for a format that has no signature, such as CSV or JSON."""
    return next((signature for signature in _SIGNATURES if signature.matches(start)), None)


def format_of(start: bytes) -> str:
    """Names the `format` that would read a file. Any text of no other format is taken for CSV."""
    tests = {
        "ods": is_ods,
        "xlsx": ZIP.matches,
        "xls": XLS.matches,
        "parquet": PARQUET.matches,
        "camt": is_camt,
        "ofx": is_ofx,
        "mt940": is_mt940,
        "html": is_html,
    }
    for name, is_format in tests.items():
        if is_format(start):
            return name
    text = start.removeprefix(codecs.BOM_UTF8).lstrip()
    if re.match(rb"<[?!A-Za-z]", text):
        return "xml"
    if re.match(rb'\[\s*[{\]]|\{\s*["}]', text):
        return "json"
    return "csv"


def is_archive(start: bytes) -> bool:
    return ZIP.matches(start) or GZIP.matches(start)


def is_html(start: bytes) -> bool:
    return HTML.matches(start)


def is_ods(start: bytes) -> bool:
    return ODS.matches(start)


def is_camt(start: bytes) -> bool:
    return re.search(rb"<(\w+:)?BkToCstmr(Stmt|AcctRpt|DbtCdtNtfctn)", start) is not None


def is_mt940(start: bytes) -> bool:
    field_start = rb"(?:^|[\r\n\x01\xbf\xfe]|\{4:)"  # of a line, after a byte order mark, or in SWIFT's envelope
    has_reference = re.search(field_start + b":20:", start) is not None
    has_account = re.search(field_start + b":25P?:", start) is not None
    return has_reference and has_account


def is_ofx(start: bytes) -> bool:
    return re.search(rb"(?i)<OFX[\s>]", start) is not None


def is_encrypted_workbook(content: bytes) -> bool:
    """Tells an xlsx workbook with a password from an xls one, whose container it has."""
    return "EncryptedPackage".encode("utf-16-le") in content


def marked_encoding(start: bytes) -> str | None:
    """Returns the encoding that the file's byte order mark names, if it has one."""
    return next((encoding for mark, encoding in _BYTE_ORDER_MARKS.items() if start.startswith(mark)), None)


def refuse_other_formats(start: bytes, name: str, allowed: tuple[Signature, ...] = ()) -> None:
    """Refuses a file that should be text in the format `name`, and has the signature of something else."""
    signature = recognise(start)
    if signature is not None and signature not in allowed:
        raise UnreadableFile(f"the file is not {name} but {signature.description}")


def require_format(stream: BinaryIO, name: str) -> None:
    """Refuses a file that does not start as this binary format does."""
    start = start_of(stream)
    if not start:
        raise UnreadableFile("the file is empty")
    is_ods_for_xlsx = name == "xlsx" and is_ods(start)
    if is_ods_for_xlsx or not start.startswith(_MAGIC_NUMBERS[name]):
        refuse_other_formats(start, name)
        raise UnreadableFile(f"the file is not {name} but something else; for text, set `format: csv`")
