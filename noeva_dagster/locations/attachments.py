"""The files that one mail holds, and the names that they get."""

from __future__ import annotations

import base64
import email
import hashlib
import mimetypes
import posixpath
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from email.errors import CloseBoundaryNotFoundDefect, InvalidBase64LengthDefect, MessageError
from email.message import Message
from email.utils import parsedate_to_datetime
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from noeva_dagster.locations.location import numbered_names
from noeva_dagster.model.records import digest

if TYPE_CHECKING:
    from imap_tools import MailMessage

MALFORMED = (MessageError, ValueError, LookupError, TypeError, RecursionError)  # what `email` raises on bad mail
_SIGNATURES = ("application/pkcs7-signature", "application/x-pkcs7-signature", "application/pgp-signature")
_ENCODINGS = ("", "7bit", "8bit", "binary", "base64", "quoted-printable", "x-uuencode", "uuencode", "uue", "x-uue")
_RESOURCE_FORK = b"\x00\x05\x16\x07"  # how one starts in the AppleDouble format
_LONGEST_NAME = 150  # bytes
_LONGEST_SUFFIX = 12  # characters


class Attachment(NamedTuple):
    name: str  # no other mail's attachment has it
    own_name: str | None
    size: int
    sha256: str
    damage: str | None


class _File(NamedTuple):
    name: str | None  # None if it stands for a whole mail that cannot be taken apart
    content: bytes
    damage: str | None
    first_piece: bytes  # of the content. Only base64 may have further ones
    is_resource_fork: bool = False  # what a Mac knows about the file of the same name


def attachments_of(raw: bytes) -> dict[Attachment, bytes]:
    """A name is the day on which the mail was sent, a fingerprint of the mail, and the attachment's own name.

    It rests on nothing that a server assigns, so a mail keeps its names in another folder or on another server.
    """
    from imap_tools import MailMessage

    try:
        mail = MailMessage.from_bytes(raw)
        files = list(_files(mail.obj, "", _html_of(mail), is_cut=False))
        day = _day(mail)
        message_id = header(lambda: str(mail.obj.get("Message-ID", "")))
        headers = [message_id, header(lambda: mail.date_str), *heading(mail)]
    except MALFORMED:
        files = [_File(None, raw, "the mail cannot be taken apart", first_piece=raw)]
        day = "undated"
        headers = []
    # Homes know a mail by this fingerprint. If anything else went into it, they would take the mail again.
    hashes = [hashlib.sha256(file.first_piece).hexdigest() for file in files]
    fingerprint = digest(*headers, *(file.name or "" for file in files), *hashes)
    found = {}
    used: set[str] = set()
    for file in files:
        if file.is_resource_fork:
            continue
        sha256 = hashlib.sha256(file.content).hexdigest()
        name = _unused(file.name or "mail.eml", used)
        used.add(name.casefold())
        attachment = Attachment(f"{day}_{fingerprint}_{name}", file.name, len(file.content), sha256, file.damage)
        found[attachment] = file.content
    return found


def _html_of(mail: MailMessage) -> bytes:
    from imap_tools import MailAttachment

    parts = (part for part in mail.obj.walk() if part.get_content_subtype() == "html")
    return b"".join(MailAttachment(part).payload for part in parts)


def heading(mail: MailMessage) -> tuple[str, str]:
    """Returns the sender's address, and the subject."""
    return header(lambda: mail.from_).lower(), header(lambda: mail.subject, mail.obj.get("Subject", ""))


def header(read: Callable[[], str], undecoded: object = "") -> str:
    """Returns a header on one line, with no control character. If it cannot be decoded, `undecoded` stands for it."""
    try:
        text = read()
    except MALFORMED:
        text = str(undecoded)
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text).split())


def _day(mail: MailMessage) -> str:
    with suppress(*MALFORMED, OverflowError):
        return parsedate_to_datetime(mail.date_str).date().isoformat()
    return "undated"


def _files(part: Message, within: str, html: bytes, is_cut: bool) -> Iterator[_File]:
    """Yields the files in a part, those of a forwarded mail included. `within` is the subtype of its parent."""
    is_mail = part.get_content_type() in ("message/rfc822", "message/global")
    if is_mail and _encoding_of(part) == "base64":  # which `email` leaves
        text = str(part.get_payload(0).get_payload())  # type: ignore[union-attr]
        yield from _files(email.message_from_bytes(_from_base64(text)), "", html, is_cut)
    elif part.is_multipart():
        children = [child for child in part.get_payload() if isinstance(child, Message)]
        if part.get_content_maintype() == "multipart":
            is_cut = _has(part, CloseBoundaryNotFoundDefect)
        for child in children:
            yield from _files(child, part.get_content_subtype(), html, is_cut and child is children[-1])
    elif part.get_content_maintype() == "multipart":
        raise MessageError  # its boundary is missing
    elif _is_attachment(part, within, html):
        yield _as_file(part, within, is_cut)


def _as_file(part: Message, within: str, is_cut: bool) -> _File:
    from imap_tools import MailAttachment

    attachment = MailAttachment(part)
    first_piece = attachment.payload  # first, since decoding is what finds a defect
    content = _whole_content(part, first_piece)
    damage = None
    if is_cut:
        damage = "the mail ends in the middle of this attachment"
    elif content is None:
        damage = "the attachment's transfer encoding is broken or unknown"
    name = _safe(header(lambda: attachment.filename, part.get_filename() or ""))
    if not name:
        suffix = mimetypes.MimeTypes().guess_extension(attachment.content_type) or ""
        name = f"attachment{suffix}"
    is_from_mac = attachment.content_type == "application/applefile"
    is_resource_fork = is_from_mac and (within == "appledouble" or first_piece.startswith(_RESOURCE_FORK))
    return _File(name, content or first_piece, damage, first_piece, is_resource_fork)


def _whole_content(part: Message, first_piece: bytes) -> bytes | None:
    """Returns None if the part cannot be decoded. `email` itself stops at the first padding of base64."""
    if _encoding_of(part) not in _ENCODINGS or _has(part, InvalidBase64LengthDefect):
        return None
    text = str(part.get_payload())
    if _encoding_of(part) != "base64" or not re.search(r"=\s*[A-Za-z0-9+/]", text):
        return first_piece
    try:
        return _from_base64(text, is_strict=True)
    except ValueError:
        return None


def _from_base64(text: str, is_strict: bool = False) -> bytes:
    """Some programs encode a file piece by piece, and pad each."""
    pieces = re.findall(r"[^=]+=*", "".join(text.split()))
    return b"".join(base64.b64decode(piece, validate=is_strict) for piece in pieces)


def _encoding_of(part: Message) -> str:
    return str(part.get("Content-Transfer-Encoding", "")).strip().lower()


def _has(part: Message, kind: type) -> bool:
    return any(isinstance(defect, kind) for defect in part.defects)


def _is_attachment(part: Message, within: str, html: bytes) -> bool:
    """Gives False for the mail's text, a picture in that text, and a signature."""
    kind = part.get_content_type()
    if kind in _SIGNATURES and within == "signed":
        return False
    if part.get_content_disposition() == "attachment":
        return True
    if part.get_content_maintype() == "image":
        content_id = str(part.get("Content-ID", "")).strip("<> \r\n\t")
        is_in_text = content_id and f"cid:{content_id}".encode(errors="replace") in html
        return within != "related" and not is_in_text
    is_text = kind in ("text/plain", "text/html") or within in ("alternative", "report")
    return bool(part.get_filename()) or not is_text


def _safe(written: str) -> str:
    """Returns one part of a path, which any file system takes, and which shows what it is."""
    last = unicodedata.normalize("NFC", re.split(r"[/\\]", written)[-1])
    name = "".join(map(_safe_character, last)).strip().rstrip(". ")
    if len(name.encode()) <= _LONGEST_NAME:
        return name
    suffix = posixpath.splitext(name)[1][:_LONGEST_SUFFIX]
    room = _LONGEST_NAME - len(suffix.encode())
    return name.encode()[:room].decode(errors="ignore") + suffix


def _safe_character(character: str) -> str:
    is_invisible = unicodedata.category(character) == "Cf"
    return "_" if is_invisible or character in ':*?"<>|' else character


def _unused(name: str, used: Collection[str]) -> str:
    candidates = chain([name], numbered_names(name))
    return next(candidate for candidate in candidates if candidate.casefold() not in used)
