"""Short texts of a sealed definition that the home must keep, encrypted with the vault's identity.

One text always gives the same result, so concealed texts can be compared and looked up. AES-SIV is made for that.
"""

import base64
import hashlib
from contextlib import suppress

from pyrage import x25519

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.security.vault import has_identity, identities

_PREFIX = "sealed:"


class OtherIdentity(NoevaError):
    """A text was concealed with an identity that is no longer there."""


def is_concealed(text: str) -> bool:
    return text.startswith(_PREFIX)


def concealed(text: str) -> str:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    cipher = AESSIV(_key(identities()[0]))
    encrypted = cipher.encrypt(text.encode(errors="surrogateescape"), None)
    return _PREFIX + base64.urlsafe_b64encode(encrypted).decode()


def revealed(text: str) -> str:
    """Gives a text that is not concealed back as it is."""
    if not is_concealed(text):
        return text

    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

    candidates = identities() if has_identity() else []
    for identity in candidates:
        with suppress(InvalidTag, ValueError):
            encrypted = base64.urlsafe_b64decode(text.removeprefix(_PREFIX))
            return AESSIV(_key(identity)).decrypt(encrypted, None).decode(errors="surrogateescape")
    raise OtherIdentity("the home has a text that was sealed with another vault identity")


def _key(identity: x25519.Identity) -> bytes:
    return hashlib.sha512(f"noeva concealed text {identity}".encode()).digest()
