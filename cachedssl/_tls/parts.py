"""An identity's two parts, read, with the names under which errors blame them."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

from .._errors import BadFile
from .._formats import identities
from .._formats.pem import Unreadable
from .._formats.reader import Contents
from .disk import MAX_BYTES
from .files import Files
from .settings import Identity, Source


class Part:
    """Its repr and its errors never show the data."""

    contents: Contents

    def __init__(self, source: Source, argument: str, files: Files) -> None:
        if isinstance(source, str):
            self.file = files.get(source)
            self.name = source
            self.data = files[source].read()
        else:
            self.file = None
            self.name = f"the data given as ClientCert's {argument}"
            self.data = source

    def error(self, role: str, cause: Unreadable) -> BadFile:
        text = cause.about(None if self.file is None else self.file.path)
        return BadFile(f"Cannot use {self.name} as a client {role}: {text}", self.name)

    @contextmanager
    def blamed(self, role: str) -> Iterator[None]:
        try:
            yield
        except Unreadable as cause:
            raise self.error(role, cause) from None


def parts_of(identity: Identity, files: Files) -> tuple[Part, Part]:
    """The certificates' and the key's, which may be one and the same."""
    cert = Part(identity.cert, "cert", files)
    if identity.key is None:
        return cert, cert
    return cert, Part(identity.key, "key", files)


def read_contents(cert: Part, key: Part, password: bytes | None) -> None:
    _read(cert, "certificate", password)
    if key is not cert:
        _read(key, "private key", password)


def _read(part: Part, role: str, password: bytes | None) -> None:
    with part.blamed(role):
        if len(part.data) > MAX_BYTES:
            raise Unreadable("it is over 16 MiB")
        part.contents = identities.read(part.data, password)
