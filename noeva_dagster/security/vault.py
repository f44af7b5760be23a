"""Secrets, in files of the home that only an identity kept elsewhere can open. The format is age's."""

import hashlib
import hmac
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pyrage
from pyrage import x25519

from noeva_dagster.model.errors import NoevaError, nearest
from noeva_dagster.security.masks import Masks
from noeva_dagster.state.home import Home
from noeva_dagster.state.staging import staged

IDENTITY, IDENTITY_FILE = "NOEVA_VAULT_IDENTITY", "NOEVA_VAULT_IDENTITY_FILE"
SECRETS, EXPORTS = "vault", "exports"
_PRIVATE_KEY = re.compile(r"AGE-SECRET-KEY-1[0-9A-Z]+")
_PUBLIC_KEY = re.compile(r"age1[0-9a-z]+")
_PROOF_SIZE = 32  # bytes, which stand before the content
_COMMENT = re.compile(r"(?m)^#.*\n")


def identity_path() -> Path:
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    return Path(os.environ.get(IDENTITY_FILE) or settings / "noeva" / "identity.txt").expanduser().absolute()


def has_identity() -> bool:
    return bool(os.environ.get(IDENTITY)) or identity_path().exists()


def identities() -> list[x25519.Identity]:
    """Returns the vault's keys. The first encrypts, and any decrypts, so that a key can be replaced."""
    if not has_identity():
        raise NoevaError(
            f"no vault identity in {identity_path()} or in {IDENTITY}; restore it, or run `noeva vault init`"
        )
    from_environment = os.environ.get(IDENTITY)
    keys = private_keys(from_environment or identity_path().read_text(encoding="utf-8"))
    if not keys:
        source = IDENTITY if from_environment else identity_path()
        raise NoevaError(f"{source} holds no age identity")
    return keys


def _proof(content: bytes, key: x25519.Identity) -> bytes:
    """Only the identity's holder can make this, whereas anyone can encrypt to its public key."""
    return hmac.digest(hashlib.sha256(f"noeva proof {key}".encode()).digest(), content, "sha256")


def encrypted(content: bytes) -> bytes:
    key = identities()[0]
    return bytes(pyrage.encrypt(_proof(content, key) + content, [key.to_public()]))


def decrypted(path: Path) -> bytes:
    keys = identities()
    try:
        opened = bytes(pyrage.decrypt(path.read_bytes(), keys))
    except pyrage.DecryptError as error:
        raise NoevaError(f"{path} was altered, or made with another vault identity: {error}") from None
    proof = opened[:_PROOF_SIZE]
    content = opened[_PROOF_SIZE:]
    if not any(hmac.compare_digest(proof, _proof(content, key)) for key in keys):
        raise NoevaError(f"{path} was not made with the vault's identity")
    return content


def new_key() -> str:
    return str(x25519.Identity.generate())


def private_keys(text: str) -> list[x25519.Identity]:
    """Returns all the keys of a file as `age-keygen` writes it, or none if one is damaged."""
    with suppress(pyrage.IdentityError):
        return [x25519.Identity.from_str(found) for found in _PRIVATE_KEY.findall(_COMMENT.sub("", text))]
    return []


def public_keys(text: str) -> list[x25519.Recipient]:
    """Returns the public keys of a list of recipients, or of a list of identities."""
    words = _COMMENT.sub("", text).split()
    if words and all(_PUBLIC_KEY.fullmatch(word) for word in words):
        with suppress(pyrage.RecipientError):
            return [x25519.Recipient.from_str(word) for word in words]
    return [key.to_public() for key in private_keys(text)]


class Secrets:
    """A home's vault, and the variables that its tasks exported."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def get(self, name: str) -> str:
        values = self.read(SECRETS)
        if name not in values:
            hint = f"{nearest(name, values)} " if values else ""
            raise NoevaError(f"the vault has no `{name}`; {hint}`noeva vault set {name}` adds it")
        return values[name]

    def read(self, kind: str) -> dict[str, str]:
        """Returns all the values of one kind, `SECRETS` or `EXPORTS`."""
        path = self._path(kind)
        if not path.exists():
            return {}
        return dict(json.loads(decrypted(path)))

    @contextmanager
    def changing(self, kind: str) -> Iterator[dict[str, str]]:
        """Yields the values under a lock, and stores them as the block leaves them."""
        with self._holder(kind).create().lock(".vault"):
            values = self.read(kind)
            yield values
            self._make_identity()
            with staged(self._path(kind)) as file:
                file.write_bytes(encrypted(json.dumps(values).encode()))

    @property
    def version(self) -> list[int]:
        """It changes with any value, and tells nothing of them."""
        return [path.stat().st_mtime_ns for path in map(self._path, (SECRETS, EXPORTS)) if path.exists()]

    @cached_property
    def masks(self) -> Masks:
        """Where the vault cannot be opened, no step can have been given its values either."""
        with suppress(NoevaError):
            values = [*self.read(SECRETS).values(), *self.read(EXPORTS).values()]
            return Masks(value for value in values if not _PUBLIC_KEY.fullmatch(value))
        return Masks()

    def _make_identity(self) -> None:
        if has_identity():
            return
        path = identity_path()
        if any(path.is_relative_to(folder) for folder in (self._home.main.path, self._home.workspace) if folder):
            raise NoevaError(f"{path} is inside the project or its home; set {IDENTITY_FILE} to a path elsewhere")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w") as file:
            print(new_key(), file=file, flush=True)
            os.fsync(file.fileno())

    def _path(self, kind: str) -> Path:
        return self._holder(kind).path / f"{kind}.age"

    def _holder(self, kind: str) -> Home:
        """Returns the home that keeps this kind. Exports are state, of which each profile has its own."""
        return self._home.main if kind == SECRETS else self._home


class VaultAccess:
    """What the `Vault` resource is to a run."""

    def of(self, home: Home) -> Secrets:
        return Secrets(home)
