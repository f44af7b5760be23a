"""Credentials: vault names in a definition, and values only when they are used."""

from base64 import b64encode
from dataclasses import dataclass, field

from pydantic import Field

from noeva_dagster.model.options import Options, Text
from noeva_dagster.security.vault import SECRETS, Secrets


@dataclass(frozen=True, repr=False)
class Credentials:
    user: str | None = None
    password: str | None = None
    token: str | None = None
    key: str | None = None
    headers: dict[str, str] = field(default_factory=dict)

    def http_headers(self) -> dict[str, str]:
        if self.token:
            return {"Authorization": f"Bearer {self.token}", **self.headers}
        if self.user or self.password:
            basic = b64encode(f"{self.user or ''}:{self.password or ''}".encode()).decode()
            return {"Authorization": f"Basic {basic}", **self.headers}
        return self.headers


class Auth(Options):
    """Credentials. Each is a name in the vault."""

    user: Text | None = None
    """If the vault has no such name, the user itself."""
    password: Text | None = None
    """With `key`, the key's passphrase."""
    token: Text | None = None
    """HTTP: a bearer token. A mailbox: an OAuth 2 access token."""
    key: Text | None = None
    """SFTP: a private key."""
    headers: dict[str, Text] = Field(default_factory=dict)
    """HTTP: header, then the vault name of its value."""

    def revealed(self, secrets: Secrets) -> Credentials:
        return Credentials(
            password=secrets.get(self.password) if self.password else None,
            token=secrets.get(self.token) if self.token else None,
            key=secrets.get(self.key) if self.key else None,
            user=secrets.read(SECRETS).get(self.user, self.user) if self.user else None,
            headers={header: secrets.get(name) for header, name in self.headers.items()},
        )
