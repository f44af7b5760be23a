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
        return super().retrlines(cmd, lambda line: callback and callback(_from_latin_1(line)))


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
        raise TransientError(
            f"{site}: {getattr(error, 'strerror', None) or str(error) or 'the connection was lost'}"
        ) from error


class Ftp(RemoteFolder):
    def __init__(self, site: Site, session: ftplib.FTP) -> None:
        super().__init__(site)
        self._session, self._home = session, session.pwd()
        self._tells_sizes = False

    def entry(self, path: str) -> FolderItem | None:
        if (found := self._asked(path)) or self._tells_sizes:
            return found
        # A server that denies SIZE answers as it does for a file that is not there.
        try:
            facts = self._session.sendcmd(f"MLST {path}").split("\n")[1].strip().partition(" ")[0]
            return _entry(dict(each.partition("=")[::2] for each in facts.lower().split(";")))
        except (ftplib.error_perm, IndexError):
            with suppress(StepError):
                return self.entries(posixpath.dirname(path) or ".").get(posixpath.basename(path))
        return None

    def _asked(self, path: str, is_listed: bool = False) -> FolderItem | None:
        session = self._session
        with suppress(ftplib.error_perm):
            session.cwd(path)
            session.cwd(self._home)
            return FolderItem(is_folder=True)
        size = modified = None
        session.voidcmd("TYPE I")
        with suppress(ftplib.error_perm):
            size, self._tells_sizes = session.size(path), True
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
                return {name: entry for name, entry in found.items() if entry}
            found = {name: _entry(facts) for name, facts in listed}
            for name in (name for name, facts in listed if _is_link(facts)):
                target = self._asked(posixpath.join(folder, name), is_listed=not self._tells_sizes)
                found[name] = None if target and target.is_folder else target
        return {name: entry for name, entry in found.items() if entry}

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
    """From the facts of RFC 3659. Those of a link say nothing of its file."""
    if _is_link(facts):
        return FolderItem(is_folder=False)
    if (kind := facts.get("type", "").lower()) not in ("file", "dir"):
        return None
    return FolderItem(kind == "dir", int(facts["size"]) if "size" in facts else None, _moment(facts.get("modify")))


def _moment(written: str | None) -> float | None:
    """UTC, as RFC 3659 has it."""
    return datetime.strptime(written.strip()[:14], "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp() if written else None


LOCATION = folder_location(connect)
