"""FTP, and FTPS: explicit TLS on both channels, with the certificate verified."""

import ftplib
import posixpath
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime

from noeva_dagster.clients.tls import not_trusted, verifying_context
from noeva_dagster.locations.location import OutputFile, Site
from noeva_dagster.locations.remote_folder import FolderItem, RemoteFolder, folder_location
from noeva_dagster.model.errors import StepError, TransientError


class _Ftp(ftplib.FTP):
    """A name may be any bytes. ftplib is told that they are Latin-1, which never fails, and they are converted here."""

    def putline(self, line: str) -> None:
        super().putline(line.encode(errors="surrogateescape").decode("latin-1"))

    def getline(self) -> str:
        return _from_latin_1(super().getline())

    def retrlines(self, cmd: str, callback: Callable[[str], object] | None = None) -> str:
        def convert(line: str) -> None:
            if callback:
                callback(_from_latin_1(line))

        return super().retrlines(cmd, convert)


def _from_latin_1(text: str) -> str:
    return text.encode("latin-1").decode(errors="surrogateescape")


class _FtpWithTls(_Ftp, ftplib.FTP_TLS):
    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[socket.socket, int | None]:
        """Most servers insist that the data channel resumes the session of the control channel."""
        channel, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        assert isinstance(self.sock, ssl.SSLSocket)
        return self.context.wrap_socket(channel, server_hostname=self.host, session=self.sock.session), size


@contextmanager
def connect(site: Site) -> Iterator["Ftp"]:
    is_secure = site.url.scheme == "ftps"
    session = _FtpWithTls(context=verifying_context(site.ca_file)) if is_secure else _Ftp()
    session.encoding = "latin-1"
    with _errors_translated(site), closing(session):
        session.timeout = site.timeout
        session.connect(site.url.hostname or "", site.url.port or 21)
        session.login(site.user or "", site.credentials.password or "")
        if isinstance(session, ftplib.FTP_TLS):
            session.prot_p()
        yield Ftp(site, session)


@contextmanager
def _errors_translated(site: Site) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise not_trusted(site.address, error.verify_message) from None
    except (ftplib.error_perm, ValueError) as error:
        raise StepError(f"{site}: {ascii(str(error))[1:-1]}") from error
    except ftplib.all_errors as error:
        reason = getattr(error, "strerror", None) or str(error) or "the connection was lost"
        raise TransientError(f"{site}: {reason}") from error


class Ftp(RemoteFolder):
    def __init__(self, site: Site, session: ftplib.FTP) -> None:
        super().__init__(site)
        self._session = session
        self._home = session.pwd()
        self._tells_sizes = False

    def entry(self, path: str) -> FolderItem | None:
        found = self._asked(path)
        if found or self._tells_sizes:
            return found
        # A server that denies SIZE answers as it does for a file that is not there.
        try:
            return _entry(self._facts_of(path))
        except (ftplib.error_perm, IndexError):
            with suppress(StepError):
                return self.entries(posixpath.dirname(path) or ".").get(posixpath.basename(path))
        return None

    def _facts_of(self, path: str) -> dict[str, str]:
        """The answer's second line is like `type=file;size=12; name`."""
        line = self._session.sendcmd(f"MLST {path}").split("\n")[1]
        written, _, _ = line.strip().partition(" ")
        facts = {}
        for fact in written.lower().split(";"):
            name, _, value = fact.partition("=")
            facts[name] = value
        return facts

    def _asked(self, path: str, is_listed: bool = False) -> FolderItem | None:
        """Finds out about a path by the commands that every server has."""
        session = self._session
        with suppress(ftplib.error_perm):
            session.cwd(path)
            session.cwd(self._home)
            return FolderItem(is_folder=True)
        size = modified = None
        session.voidcmd("TYPE I")
        with suppress(ftplib.error_perm):
            size = session.size(path)
            self._tells_sizes = True
        if size is None and not is_listed:
            return None
        with suppress(ftplib.error_perm):
            modified = _moment(session.voidcmd(f"MDTM {path}")[4:])
        return FolderItem(False, size, modified)

    def entries(self, folder: str) -> dict[str, FolderItem]:
        """A link to a file counts as that file. One to a folder is not followed."""
        with _errors_translated(self.site):
            try:
                listed = list(self._session.mlsd(folder))
            except ftplib.error_perm:  # vsftpd, for one, has no MLSD
                names = map(posixpath.basename, self._session.nlst(folder))
                found = {name: self._asked(posixpath.join(folder, name), is_listed=True) for name in names}
            else:
                found = {name: self._listed(posixpath.join(folder, name), facts) for name, facts in listed}
        return {name: entry for name, entry in found.items() if entry}

    def _listed(self, path: str, facts: Mapping[str, str]) -> FolderItem | None:
        if not _is_link(facts):
            return _entry(facts)
        target = self._asked(path, is_listed=not self._tells_sizes)
        return None if target and target.is_folder else target

    def download(self, path: str) -> Iterator[bytes]:
        with self._transfer(f"RETR {path}") as channel:
            yield from iter(lambda: channel.recv(1 << 18), b"")

    def upload(self, path: str, file: OutputFile) -> None:
        with self._transfer(f"STOR {path}") as channel:
            for chunk in file.chunks():
                channel.sendall(chunk)

    @contextmanager
    def _transfer(self, command: str) -> Iterator[socket.socket]:
        self._session.voidcmd("TYPE I")
        try:
            with self._session.transfercmd(command) as channel:
                yield channel
                if isinstance(channel, ssl.SSLSocket):
                    channel.unwrap()
        except GeneratorExit:  # the reader had enough, and the server still has its answer to give
            with suppress(*ftplib.all_errors):
                self._session.voidresp()
            raise
        self._session.voidresp()

    def rename(self, old: str, new: str) -> None:
        with _errors_translated(self.site):
            self._session.rename(old, new)

    def remove(self, path: str) -> None:
        with _errors_translated(self.site):
            self._session.delete(path)

    def make_folder(self, path: str) -> None:
        self._session.mkd(path)


def _is_link(facts: Mapping[str, str]) -> bool:
    return facts.get("type", "").lower().startswith(("os.unix=slink", "os.unix=symlink"))


def _entry(facts: Mapping[str, str]) -> FolderItem | None:
    """Reads the facts of RFC 3659. Those of a link say nothing of its file."""
    if _is_link(facts):
        return FolderItem(is_folder=False)
    kind = facts.get("type", "").lower()
    if kind not in ("file", "dir"):
        return None
    size = int(facts["size"]) if "size" in facts else None
    return FolderItem(kind == "dir", size, _moment(facts.get("modify")))


def _moment(written: str | None) -> float | None:
    """Reads a time of RFC 3659, which is in UTC."""
    if not written:
        return None
    return datetime.strptime(written.strip()[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp()


LOCATION = folder_location(connect)
