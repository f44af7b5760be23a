"""One folder of an IMAP server, over verified TLS. Only `move` changes anything there."""

import imaplib
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import imap_tools

from noeva_dagster.clients.auth import Credentials
from noeva_dagster.clients.tls import not_trusted, verifying_context
from noeva_dagster.model.errors import StepError, TransientError, cut, printable

_AT_ONCE = 500  # mails in one command
_TRANSIENT = re.compile(r"\[(UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]")  # RFC 5530


@dataclass
class _Fetched:
    text: bytes  # what the server says of a mail, without the content
    content: bytes | None = None


class ImapFolder:
    def __init__(self, box: imap_tools.MailBox, name: str, address: str) -> None:
        self._box = box
        self._address = address
        # Most servers tell all that they can do only after the login, and imaplib asks only before it.
        box.client.capabilities = tuple(_answer(box.client.capability())[-1].decode().upper().split())
        self._delimiter = next((root.delim[-1] for root in box.folder.list("", "") if root.delim != "NIL"), "/")
        self._name = self._on_server(name)
        self._is_writable = False
        self._made: set[str] = set()  # the folders that are known to exist
        self.uid_validity = self._select()

    def uids(self) -> set[int]:
        with _errors_translated(self._address):
            return set(map(int, self._box.uids("UNDELETED", charset=None)))

    def headers(self, uids: Sequence[int]) -> Iterator[tuple[int, float, imap_tools.MailMessage]]:
        """Yields each mail's UID, when the server received it, and its sender and subject."""
        for start in range(0, len(uids), _AT_ONCE):
            wanted = "(UID INTERNALDATE BODY.PEEK[HEADER.FIELDS (FROM SUBJECT)])"
            for uid, said, content in self._fetch(uids[start : start + _AT_ONCE], wanted):
                if found := re.search(r'INTERNALDATE "([^"]+)"', said):
                    received = parsedate_to_datetime(found[1].replace("-", " ", 2)).timestamp()
                    yield uid, received, imap_tools.MailMessage.from_bytes(content or b"")

    def download(self, uid: int) -> bytes | None:
        """Returns the whole mail, or None if it has gone."""
        answers = self._fetch([uid], "(UID BODY.PEEK[])")
        return next((content for found, _, content in answers if found == uid and content), None)

    def move(self, uids: Sequence[int], folder: str) -> None:
        box = self._box
        target = self._on_server(folder)
        which = ",".join(map(str, uids))
        with _errors_translated(self._address):
            if not self._is_writable:
                self._is_writable = True
                if self._select() != self.uid_validity:
                    self._is_writable = False
                    raise TransientError(f"{self._address}: the server has just numbered its mails anew")
            if target not in self._made and not box.folder.exists(target):
                box.folder.create(target)
                with suppress(imap_tools.MailboxFolderSubscribeError):  # without it, many mail programs hide the folder
                    box.folder.subscribe(target, True)
            self._made.add(target)
            if "MOVE" in box.client.capabilities:
                box.move(which, target)
                return
            # imap-tools would expunge the whole folder, and so remove what others have marked as deleted.
            box.copy(which, target)
            _answer(box.client.uid("STORE", which, "+FLAGS.SILENT", r"(\Deleted)"))
            if "UIDPLUS" in box.client.capabilities:
                _answer(box.client.uid("EXPUNGE", which))

    def _on_server(self, name: str) -> str:
        return name.replace("/", self._delimiter)

    def _select(self) -> int:
        self._box.folder.set(self._name, readonly=not self._is_writable)
        _, values = self._box.client.response("UIDVALIDITY")
        validity = values[-1]
        if not validity:
            raise StepError(f"{self._address}: the server gives no UIDVALIDITY, so its mails cannot be told apart")
        return int(validity)

    def _fetch(self, uids: Sequence[int], items: str) -> Iterator[tuple[int, str, bytes | None]]:
        """imap-tools cannot ask for INTERNALDATE. Items come in any order, and news of other mails in between."""
        with _errors_translated(self._address):
            pieces = _answer(self._box.client.uid("FETCH", ",".join(map(str, uids)), items))
        mails: list[_Fetched] = []
        for piece in filter(None, pieces):
            start, content = piece if isinstance(piece, tuple) else (piece, None)
            if re.match(rb"\d+ \(", start):
                mails.append(_Fetched(start))
            else:
                mails[-1].text += start
            if content is not None:
                mails[-1].content = content
        for mail in mails:
            text = mail.text.decode(errors="replace")
            if uid := re.search(r"\bUID (\d+)", text):
                yield int(uid[1]), text, mail.content


@contextmanager
def opened(
    host: str,
    port: int,
    credentials: Credentials,
    ca_file: Path | None,
    timeout: float | None,
    folder: str,
    address: str,
) -> Iterator[ImapFolder]:
    context = verifying_context(ca_file)  # imaplib's own verifies nothing
    with _errors_translated(address):
        box = imap_tools.MailBox(host, port, timeout, ssl_context=context)
    try:
        with _errors_translated(address):
            _log_in(box, credentials, address)
            selected = ImapFolder(box, folder, address)
        yield selected
        with suppress(OSError, imaplib.IMAP4.error):
            box.client.logout()
    finally:
        with suppress(OSError):
            box.client.shutdown()


def _log_in(box: imap_tools.MailBox, credentials: Credentials, address: str) -> None:
    user = credentials.user or ""
    password = credentials.password or ""
    try:
        if credentials.token:
            box.xoauth2(user, credentials.token, None)
        elif (user + password).isascii() and (user + password).isprintable():
            box.login(user, password, None)
        else:
            box.login_utf8(user, password, None)
    except imaplib.IMAP4.abort:
        raise
    except (imap_tools.MailboxLoginError, imaplib.IMAP4.error) as error:  # whose text may repeat what was sent
        if _TRANSIENT.search(str(error)):
            raise TransientError(f"{address}: the server takes no login at the moment") from None
        raise StepError(f"{address}: the server refused the credentials of `{user}`") from None


def _answer(result: tuple[str, list[Any]]) -> list[Any]:
    status, data = result
    if status != "OK":
        raise imap_tools.UnexpectedCommandStatusError(result, "OK")
    return data


@contextmanager
def _errors_translated(address: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise not_trusted(address, error.verify_message) from None
    except imap_tools.UnexpectedCommandStatusError as error:
        _, lines = error.command_result
        said = cut(printable(b" ".join(filter(None, lines)).decode(errors="replace")))
        said = re.sub(r" \([\d.+ ]+ secs\)", "", said)  # so that one cause has one message
        kind = TransientError if _TRANSIENT.search(said) else StepError
        raise kind(f"{address}: the server says: {said}") from None
    except (imaplib.IMAP4.abort, OSError) as error:
        reason = "timed out" if isinstance(error, TimeoutError) else getattr(error, "strerror", None)
        raise TransientError(f"{address}: {reason or 'the connection was lost'}") from error
    except imaplib.IMAP4.error as error:
        raise StepError(f"{address}: {cut(printable(str(error)))}") from None
