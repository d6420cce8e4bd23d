"""Loads CAs that do not come as a file which OpenSSL accepts, or says why they cannot be used."""

from __future__ import annotations

import shlex
from contextlib import contextmanager
from typing import Iterator

from .._errors import BadFile
from .._formats import blocks, convert
from .._formats.convert import Unreadable
from .files import MAX_BYTES
from .settings import Source
from .trust_store import TrustStore

_CONVERSIONS = {
    convert.PKCS12: "it is a PKCS#12 file. For an old cipher, add -legacy to this. "
    "Convert it: openssl pkcs12 -in {file} -out ca.pem -nokeys",
    convert.KEYSTORE: "it is a Java keystore. "
    "Convert it: keytool -list -rfc -keystore {file} > ca.pem",
}
# Why a file has no certificate, by what it has instead.
_CAUSES = {
    b"private key-----": "it holds a private key and no certificate. Name the certificate's file",
    b"request-----": "it holds a certificate request. Ask for the CA's certificate",
    b"<html": "it is an HTML page. Download the certificate itself, as PEM",
    b"-----begin": "its blocks are commented out, mislabelled or damaged. Save it as plain PEM",
    b"ls0tls1crudjti": "it has PEM in base64 among other text. Pass that value alone, encoded once",
    b"": "it holds no certificate. Use PEM, which starts with -----BEGIN CERTIFICATE-----, or DER",
}


def load_refused(store: TrustStore, data: bytes, source: Source) -> bytes:
    """Load `data`, converted if OpenSSL refuses it. Returns the text that was loaded.

    OpenSSL has refused `source`, but if that is a file which is being rewritten, it read other
    bytes than we did. So it is asked about ours. Converting what it accepts could widen trust.
    """
    with blaming(source, "extra_ca", "a CA bundle"):
        pem = _converted(data)
        for text in (data, pem):
            if blocks.has_cas(text) and store.try_load_text(text):
                return text
        raise Unreadable("OpenSSL refuses a certificate or key in it. Export it again, as PEM")


def _converted(data: bytes) -> bytes:
    if len(data) > MAX_BYTES:
        raise Unreadable("it is over 16 MiB. Pass only the CA's certificates")
    data = convert.decoded(data)
    if not data.strip():
        raise Unreadable("it is empty. Put the CA's PEM certificate in it")
    if (kind := convert.kind_of(data)) in _CONVERSIONS:
        raise Unreadable(_CONVERSIONS[kind])
    pem = convert.to_pem(data)
    if not blocks.has_cas(pem):
        lowered = pem.lower()
        raise Unreadable(next(cause for text, cause in _CAUSES.items() if text in lowered))
    for block in blocks.taken_from(pem):
        if block.label in blocks.CA_LABELS:
            convert.require_whole(pem, block)
    return pem


def name_of(source: Source, argument: str) -> str:
    return source if isinstance(source, str) else f"the data given as {argument}"


@contextmanager
def blaming(source: Source, argument: str, role: str) -> Iterator[None]:
    """Name the source in an error that arises, and in any command that the error suggests."""
    try:
        yield
    except Unreadable as cause:
        name = name_of(source, argument)
        text = str(cause).replace("{file}", shlex.quote(name) if name is source else "FILE")
        raise BadFile(f"Cannot use {name} as {role}: {text}", name) from None
