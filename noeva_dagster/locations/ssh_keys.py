"""Which SSH host keys are trusted, as OpenSSH reads `known_hosts`; and private keys in their usual forms."""

import io
import re
import time
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from noeva_dagster.locations.location import Site
from noeva_dagster.model.errors import StepError

_CERTIFIED = "-cert-v01@openssh.com"
_AUTHORITY = "@cert-authority"
_REVOKED = "@revoked"


class _Line(NamedTuple):
    marker: str
    kind: str
    key: str  # in base64


class UnknownHostKey(StepError):
    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind


class HostKeys:
    """paramiko's own reader knows neither patterns nor markers. This is its policy for every key."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._pinned = (site.options.host_key or "").split()
        self._lines = [] if self._pinned else list(_lines_for(site))

    @property
    def is_fingerprint(self) -> bool:
        """Says whether `host_key` is a fingerprint, which does not tell the kind of its key."""
        return any(word.startswith("SHA256:") for word in self._pinned)

    def algorithms(self, usual: Sequence[str], without: Sequence[str]) -> list[str]:
        """Puts those that can be verified first, since a server shows only one of its keys."""
        known = {*self._pinned, *(line.kind for line in self._lines if not line.marker)}
        has_authority = any(line.marker == _AUTHORITY for line in self._lines)

        def rank(algorithm: str) -> int:
            if algorithm.endswith(_CERTIFIED):
                return 1 if has_authority else 3
            return 0 if _kind(algorithm) in known else 2

        return sorted((algorithm for algorithm in usual if _kind(algorithm) not in without), key=rank)

    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        problem = self._why_not_trusted(key)
        if problem:
            shown = f"The server shows {key.fingerprint}; check that with its owner"
            raise UnknownHostKey(f"{self._site}: the host key {problem}. {shown}", key.get_name())

    def _why_not_trusted(self, key: Any) -> str | None:
        markers = {line.marker for line in self._lines if line.key == key.get_base64()}
        file = self._site.options.known_hosts
        if _REVOKED in markers:
            return f"is revoked in {file}"
        is_listed = "" in markers
        is_pinned = key.get_base64() in self._pinned or key.fingerprint in self._pinned
        if is_listed or is_pinned:
            return None
        if self._pinned:
            return "has changed: it is not `host_key`"
        if key.public_blob:
            return self._why_not_certified(key.public_blob)
        has_other_key = any(not line.marker for line in self._lines)
        return "has changed" if has_other_key else f"is not in {file}"

    def _why_not_certified(self, blob: Any) -> str | None:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives import serialization as forms

        try:
            found: Any = forms.load_ssh_public_identity(blob.key_type.encode() + b" " + b64encode(blob.key_blob))
            found.verify_cert_signature()
        except (InvalidSignature, ValueError):
            return "has a certificate that is not genuine"
        signer = found.signature_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH).split()[1]
        markers = {line.marker for line in self._lines if line.key == signer.decode()}
        names = [name.decode() for name in found.valid_principals]
        checks = {
            "from an authority that is not trusted for this host": _AUTHORITY in markers and _REVOKED not in markers,
            "that is not for a host": found.type == forms.SSHCertificateType.HOST and not found.critical_options,
            "that has expired, or is not valid yet": found.valid_after <= time.time() < found.valid_before,
            "for another host": not names or any(_fits(name, self._site.url.hostname or "") for name in names),
        }
        return next((f"has a certificate {problem}" for problem, holds in checks.items() if not holds), None)


def _kind(algorithm: str) -> str:
    return re.sub(r"rsa-sha2-\d+", "ssh-rsa", algorithm.removesuffix(_CERTIFIED))


def _lines_for(site: Site) -> Iterator[_Line]:
    """Yields the lines of `known_hosts` that are about the site's server."""
    path = site.local(site.options.known_hosts)
    if not path.exists():
        return
    host = site.url.hostname or ""
    port = site.url.port or 22
    name = host if port == 22 else f"[{host}]:{port}"
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        if found := re.match(r"\s*(?:(@\S+)\s+)?([^#\s]\S*)\s+(\S+)\s+(\S+)", line):
            marker, hosts, kind, key = found.groups("")
            if _is_among(name, hosts):
                yield _Line(marker, kind, key)


def _is_among(name: str, hosts: str) -> bool:
    """`hosts` is one hashed name, or patterns, of which those with `!` exclude."""
    from paramiko import HostKeys as Hashing

    if hosts.startswith("|1|"):
        try:
            return Hashing.hash_host(name, hosts) == hosts
        except (ValueError, AssertionError):  # a damaged line
            return False
    fitting = [pattern for pattern in hosts.split(",") if _fits(pattern.removeprefix("!"), name)]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


def _fits(pattern: str, name: str) -> bool:
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name, re.IGNORECASE) is not None


def private_key(text: str, passphrase: str | None) -> Any:
    import paramiko
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as forms

    if text.lstrip().startswith("PuTTY"):
        raise StepError("`auth.key` is in PuTTY's form; export it from PuTTYgen as an OpenSSH key")
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if pkcs8 := re.search("BEGIN (ENCRYPTED )?PRIVATE KEY", text):  # which paramiko cannot read
            key = forms.load_pem_private_key(text.encode(), passphrase.encode() if pkcs8[1] and passphrase else None)
            text = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()).decode()
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(paramiko.SSHException, ValueError):
            return kind.from_private_key(io.StringIO(text.strip() + "\n"), passphrase)
    raise StepError("`auth.key` is no Ed25519, ECDSA or RSA private key, or needs its passphrase as `auth.password`")
