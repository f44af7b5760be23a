"""Says what a file is when it is not what its name promises."""

import re
from typing import BinaryIO

from noeva_dagster.model.errors import UnreadableFile

_ODS = rb"(?s)PK\x03\x04.{26}mimetype.{0,40}opendocument\.spreadsheet"
_SIGNATURES = {
    _ODS: "an OpenDocument workbook; set `format: ods`",
    rb"PK\x03\x04": "an Excel workbook or another zip archive; for a workbook, set `format: xlsx`",
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook, for which set `format: xls`, or a workbook with a password",
    rb"PAR1\x15": "a Parquet file; set `format: parquet`",
    rb"%PDF-": "a PDF document",
    rb"\x1f\x8b": "a gzip archive",
    rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml.*?>\s*)?(<!--.*?-->\s*)*"
    rb"<(!doctype\s+html|html|head|body|table|meta|style|div)\b": (
        "an HTML page: a table, for which set `format: html`, or an error page saved by a failed download"
    ),
    rb"(?s)(\xef\xbb\xbf)?\s*(OFXHEADER:|<\?xml.*<\?OFX )": "an OFX statement; set `format: ofx`",
    rb"(\xef\xbb\xbf)?\s*<\?xml\b": "an XML document",
}
SIGNATURE_BYTES = 512


def is_html(start: bytes) -> str | None:
    return what if (what := other_format(start)) and "HTML" in what else None


def is_ods(start: bytes) -> bool:
    return re.match(_ODS, start) is not None


def other_format(start: bytes) -> str | None:
    return next((what for signature, what in _SIGNATURES.items() if re.match(signature, start)), None)


def require_format(stream: BinaryIO, name: str, signature: bytes) -> None:
    start = stream.read(SIGNATURE_BYTES)
    stream.seek(0)
    what = other_format(start)
    if not start:
        raise UnreadableFile("the file is empty")
    if not start.startswith(signature) or (name == "xlsx" and is_ods(start)):
        raise UnreadableFile(f"the file is not {name} but {what or 'something else; for text, set `format: csv`'}")
