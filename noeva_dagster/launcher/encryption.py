"""age streams in constant memory. pyrage works from one file to another, so it gets a thread and a pipe."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import BinaryIO

import pyrage

from noeva_dagster.model.errors import StepError
from noeva_dagster.security.masks import Sink
from noeva_dagster.security.vault import Secrets, private_keys, public_keys

_PIECE = 1 << 16
_NO_KEY = "`{0}` in the vault is not an age {1}; `noeva vault set {0} --new-key` makes one"


class NotDecrypted(StepError):
    """Known only at the end of a stream, when the program has had the part before the fault."""


def key_to_decrypt(secrets: Secrets, name: str) -> list[pyrage.x25519.Identity]:
    if keys := private_keys(secrets.get(name)):
        return keys
    raise StepError(_NO_KEY.format(name, "identity"))


def key_to_encrypt(secrets: Secrets, name: str) -> list[pyrage.x25519.Recipient]:
    if keys := public_keys(secrets.get(name)):
        return keys
    raise StepError(_NO_KEY.format(name, "identity or public key"))


@contextmanager
def plain_pieces(source: BinaryIO, keys: list[pyrage.x25519.Identity] | None) -> Iterator[Iterator[bytes]]:
    """Yields the source in pieces, decrypted if there are keys."""
    if keys is None:
        yield iter(lambda: source.read(_PIECE), b"")
        return
    read, write = os.pipe()

    def decrypt() -> None:
        with suppress(BrokenPipeError), os.fdopen(write, "wb") as pipe:
            pyrage.decrypt_io(source, pipe, keys)

    with ThreadPoolExecutor(1) as thread, os.fdopen(read, "rb", buffering=0) as pipe:
        work = thread.submit(decrypt)

        def pieces() -> Iterator[bytes]:
            yield from iter(lambda: pipe.read(_PIECE), b"")
            if error := work.exception():
                raise NotDecrypted(f"the input is cut short, altered, or not encrypted to this key ({error})")

        stream = pieces()
        yield stream
        # The whole input must be sound, even the part that the program did not care to read.
        for _ in stream:
            pass


@contextmanager
def sink_into(target: BinaryIO, keys: list[pyrage.x25519.Recipient] | None) -> Iterator[Sink]:
    """Yields a function that writes to the target, encrypted if there are keys."""
    if keys is None:
        yield target.write
        return
    read, write = os.pipe()

    def encrypt() -> None:
        with os.fdopen(read, "rb") as pipe:
            pyrage.encrypt_io(pipe, target, keys)

    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(encrypt)
        with suppress(BrokenPipeError), os.fdopen(write, "wb") as pipe:
            yield pipe.write
    if error := work.exception():
        raise StepError(f"cannot write the encrypted output: {error}")
