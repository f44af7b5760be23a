"""SFTP, with the host's key verified."""

import logging
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from noeva_dagster.locations.location import OutputFile, Site
from noeva_dagster.locations.remote_folder import FolderItem, RemoteFolder, folder_location
from noeva_dagster.locations.ssh_keys import HostKeys, UnknownHostKey, private_key
from noeva_dagster.model.errors import StepError, TransientError
from noeva_dagster.model.options import Options, Text

_WINDOW = 1 << 22  # bytes asked for at once
logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints a traceback for each lost connection


class SftpOptions(Options):
    known_hosts: Text = "~/.ssh/known_hosts"
    """SFTP: a server is refused unless this file has its key, or the authority that signed it."""
    host_key: Text | None = None
    """SFTP: instead of that file, the server's public key or its `SHA256:` fingerprint."""


@contextmanager
def connect(site: Site) -> Iterator["Sftp"]:
    with _errors_translated(site), _signed_in(site) as client:
        session = _session_class().from_transport(client.get_transport())
        session.get_channel().settimeout(site.timeout)
        yield Sftp(site, session)


def _signed_in(site: Site) -> Any:
    """A server shows one of its keys. Where only a fingerprint is known, it is asked for each kind in turn."""
    import paramiko

    trusted = HostKeys(site)
    unknown: list[UnknownHostKey] = []
    while True:
        try:
            return _client(site, trusted, [key.kind for key in unknown])
        except UnknownHostKey as error:
            if not trusted.is_fingerprint:
                raise
            unknown.append(error)
        except paramiko.SSHException as error:
            if not unknown or isinstance(error, paramiko.AuthenticationException):
                raise
            raise unknown[0] from None  # it has no other


def _client(site: Site, trusted: HostKeys, without: list[str]) -> Any:
    import paramiko

    class Transport(paramiko.Transport):
        @property
        def preferred_keys(self) -> list[str]:
            return trusted.algorithms(super().preferred_keys, without)

    client = paramiko.SSHClient()
    credentials = site.credentials
    client.set_missing_host_key_policy(trusted)  # type: ignore[arg-type]
    is_anonymous = not (credentials.key or credentials.password)  # then the agent and ~/.ssh are tried, as `ssh` would
    try:
        client.connect(
            site.url.hostname or "",
            site.url.port or 22,
            site.user,
            password=None if credentials.key else credentials.password,
            pkey=private_key(credentials.key, credentials.password) if credentials.key else None,
            allow_agent=is_anonymous,
            look_for_keys=is_anonymous,
            timeout=site.timeout,
            banner_timeout=site.timeout,
            auth_timeout=site.timeout,
            channel_timeout=site.timeout,
            transport_factory=Transport,  # type: ignore[arg-type]
        )
    except BaseException:
        client.close()
        raise
    return client


def _session_class() -> Any:
    import paramiko

    class Session(paramiko.SFTPClient):
        """A name is any bytes in this protocol, and paramiko takes it for UTF-8."""

        def _adjust_cwd(self, path: str) -> bytes:
            return path.encode(errors="surrogateescape")

        def _request(self, *arguments: Any) -> Any:
            kind, answer = super()._request(*arguments)  # type: ignore[misc]
            answer.get_text = lambda: answer.get_string().decode(errors="surrogateescape")
            return kind, answer

    return Session


@contextmanager
def _errors_translated(site: Site) -> Iterator[None]:
    import paramiko

    try:
        yield
    except paramiko.AuthenticationException:
        raise StepError(f"{site}: the server refused the credentials of `{site.user}`") from None
    except (PermissionError, FileNotFoundError) as error:
        raise StepError(f"{site}: {error.strerror}") from error
    except (paramiko.SSHException, paramiko.SFTPError, OSError, EOFError) as error:
        reason = "timed out" if isinstance(error, TimeoutError) else getattr(error, "strerror", None) or str(error)
        raise TransientError(f"{site}: {reason.strip(' :') or 'the connection was lost'}") from error


class Sftp(RemoteFolder):
    def __init__(self, site: Site, session: Any) -> None:
        super().__init__(site)
        self._session = session

    def entry(self, path: str) -> FolderItem | None:
        with suppress(FileNotFoundError):
            return _entry(self._session.stat(path))
        return None

    def entries(self, folder: str) -> dict[str, FolderItem]:
        found = {}
        with _errors_translated(self.site):
            for item in self._session.listdir_attr(folder):
                if not stat.S_ISLNK(item.st_mode or 0):
                    found[item.filename] = _entry(item)
                    continue
                target = self.entry(f"{folder}/{item.filename}")
                if target and not target.is_folder:
                    found[item.filename] = target
        return {name: entry for name, entry in found.items() if entry}

    def download(self, path: str) -> Iterator[bytes]:
        with self._session.open(path, "rb") as file:
            size = file.stat().st_size
            if size is None:  # the protocol lets a server leave it out
                yield from iter(lambda: file.read(_WINDOW), b"")
                return
            for start in range(0, size, _WINDOW):  # `prefetch` would hold all that the reader has not caught up with
                yield from file.readv([(start, min(_WINDOW, size - start))])

    def upload(self, path: str, file: OutputFile) -> None:
        with self._session.open(path, "wb") as remote:
            remote.set_pipelined(True)
            for chunk in file.chunks():
                remote.write(chunk)

    def rename(self, old: str, new: str) -> None:
        if self.entry(new) is None:
            self._session.rename(old, new)
            return
        try:
            self._session.posix_rename(old, new)
        except TimeoutError:
            raise
        except OSError:  # the server lacks OpenSSH's extension, which each says in its own words
            aside = f"{old}.old"
            self._session.rename(new, aside)
            try:
                self._session.rename(old, new)
            except OSError:
                self._session.rename(aside, new)
                raise
            self._session.remove(aside)

    def rename_to_new(self, old: str, new: str) -> bool:
        try:
            self._session.rename(old, new)  # the protocol's own, which replaces nothing
        except OSError as error:
            if error.errno or isinstance(error, TimeoutError):  # the protocol has a bare "Failure" for the rest
                raise
            if self.entry(new):
                raise FileExistsError from None
            return False
        return True

    def remove(self, path: str) -> None:
        with _errors_translated(self.site):
            self._session.remove(path)

    def make_folder(self, path: str) -> None:
        self._session.mkdir(path)


def _entry(found: Any) -> FolderItem | None:
    mode = found.st_mode or stat.S_IFREG
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        return None
    return FolderItem(stat.S_ISDIR(mode), found.st_size, found.st_mtime)


LOCATION = folder_location(connect)
