"""The attachments of the mails in one IMAP folder."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

from noeva_dagster.locations.attachments import Attachment, attachments_of, heading
from noeva_dagster.locations.location import Location, Site, check_url
from noeva_dagster.locations.source import Attached, FileChanged, ListedFile
from noeva_dagster.locations.urls import path_on_server, server_of
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.records import digest
from noeva_dagster.state.known_mails import KnownMails

if TYPE_CHECKING:
    from noeva_dagster.clients.imap import ImapFolder

_IN_MEMORY = 1 << 24  # bytes of attachments that wait between the listing and their turn


class Mail(NamedTuple):
    sender: str
    subject: str
    received: float
    attachments: list[Any] | None = None  # None until it has been downloaded


class IgnoredMail(NamedTuple):
    uid: str
    mail: Mail
    why: str


class Mailbox:
    """It downloads the headers of each mail once, and the rest only if the step's filters want that mail."""

    at_once = 1
    is_folder = False

    def __init__(self, site: Site, folder: ImapFolder) -> None:
        self._site = site
        self._folder = folder
        mailbox = digest(_resolve(site.location, site.location), site.user or "")
        self._known = KnownMails(site.home.operations, site.pipeline, site.step, mailbox, folder.uid_validity)
        self._contents: dict[str, bytes] = {}
        self._room = _IN_MEMORY
        self._moved: set[int] = set()
        self.ignored: list[IgnoredMail] = []

    def listing(self, recursive: bool) -> list[ListedFile]:
        """Lists in the order of receipt. A mail that is there twice is listed once, and its handle has both UIDs."""
        files: dict[str, ListedFile] = {}
        self.ignored = []
        for uid, mail, misfit in self._mails():
            if misfit or not mail.attachments:
                why = f"does not fit `{misfit}`" if misfit else "has no attachment"
                self.ignored.append(IgnoredMail(str(uid), mail, why))
                continue
            for name, own_name, size, sha256, damage in mail.attachments:
                attached = Attached(str(uid), mail.sender, mail.subject, own_name, damage)
                file = ListedFile(name, [], size, mail.received, sha256, attached=attached)
                files.setdefault(name, file).handle.append(uid)
        return list(files.values())

    def _mails(self) -> list[tuple[int, Mail, str | None]]:
        """Returns each mail after its UID, and with the option that it does not fit, if any."""
        uids = self._folder.uids()
        mails = {uid: Mail(*facts) for uid, facts in self._known.among(uids).items()}
        misfit_of = self._site.options.mail_filter()
        learnt = {}
        found = []
        try:
            for uid, received, headers in self._folder.headers(sorted(uids - mails.keys())):
                learnt[uid] = Mail(*heading(headers), received)
            mails |= learnt
            for uid in sorted(mails, key=lambda uid: (mails[uid].received, uid)):
                mail = mails[uid]
                misfit = misfit_of(mail.sender, mail.subject, mail.received)
                if not misfit and mail.attachments is None:
                    contents = self._download(uid)
                    if contents is None:
                        continue
                    mail = mail._replace(attachments=list(contents))
                    learnt[uid] = mail
                    self._hold_if_room(contents)
                found.append((uid, mail, misfit))
        finally:  # so that a first look at a large mailbox gets further each time that it is cut
            self._known.put(learnt)
        return found

    def _hold_if_room(self, contents: dict[Attachment, bytes]) -> None:
        self._room -= sum(attachment.size for attachment in contents)
        if self._room >= 0:
            self._contents |= _by_name(contents)

    def _download(self, uid: int) -> dict[Attachment, bytes] | None:
        raw = self._folder.download(uid)
        return None if raw is None else attachments_of(raw)

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        if file.name not in self._contents:
            self._contents = _by_name(self._download(file.handle[0]) or {})
        if file.name not in self._contents:
            self._known.forget(file.handle)
            raise FileChanged("left the mailbox before it was read")
        yield self._contents.pop(file.name)

    def has(self, folder: str, name: str) -> bool:
        return False

    def move(self, file: ListedFile, folder: str, name: str) -> None:
        """Moves the whole mail that the file came with."""
        if not self._moved.issuperset(file.handle):
            self._folder.move(file.handle, _folder_name(folder, folder))
            self._moved.update(file.handle)

    def flush(self) -> None:
        pass


def _by_name(contents: dict[Attachment, bytes]) -> dict[str, bytes]:
    return {attachment.name: content for attachment, content in contents.items()}


@contextmanager
def connect(site: Site) -> Iterator[Mailbox]:
    from noeva_dagster.clients import imap

    host = site.url.hostname or ""
    port = site.url.port or 993
    credentials = replace(site.credentials, user=site.user)
    name = _folder_name(site.location, site.location)
    with imap.opened(host, port, credentials, site.ca_file, site.timeout, name, site.address) as folder:
        yield Mailbox(site, folder)


def _folder_name(location: str, folder: str) -> str:
    first, slash, rest = path_on_server(location, folder).strip("/").partition("/")
    if first.upper() in ("", "INBOX"):  # the one name whose case does not count
        first = "INBOX"
    return first + slash + rest


def _resolve(location: str, folder: str) -> str:
    return f"{server_of(location)}/{quote(_folder_name(location, folder))}"


def _check(location: str, options: Any, option: str) -> None:
    check_url(location, options, option)
    if "?" in location or "#" in location:
        raise OptionError("write `?` as %3F and `#` as %23; the filters are options of the step", option)
    auth = options.auth
    has_secret = auth and (auth.password or auth.token)
    has_user = auth and (auth.user or "@" in server_of(location))
    if not (has_secret and has_user):
        raise OptionError("a mailbox needs `auth` with `user`, and `password` or `token`", option)
    if options.recursive:
        raise OptionError("a step reads one folder of a mailbox", "recursive")
    if "only_new" in options.model_fields_set and not options.only_new:
        raise OptionError("each attachment of a mailbox is taken once", "only_new")


LOCATION = Location(connect, check=_check, resolve=_resolve, is_mailbox=True)
