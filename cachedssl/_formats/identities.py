"""A client's certificates and its key, as PEM for OpenSSL."""

from __future__ import annotations

import json
import re
from typing import Iterator

from . import blocks, convert, der, pkcs12
from .convert import CERTIFICATE, Unreadable

_MAX_CERTIFICATES = 1000  # Far more than fit in a handshake.
_COMMENTED_OUT = re.compile(r"(?m)^[ \t]*(#|;|//|REM\b).*-----BEGIN [^-]*-----[^-]*-----END.*")
_KEYSTORE = (
    "it is a Java keystore. Convert it: keytool -importkeystore -srckeystore {file} "
    "-destkeystore client.p12 -deststoretype PKCS12"
)
# AES and triple DES, as a PEM header and as PKCS#8 name them. Every OpenSSL has these.
_COMMON_CIPHERS = (b"DEK-Info: AES", b"DEK-Info: DES-EDE3", b"\x65\x03\x04\x01", b"\x0d\x03\x07")
_OLD_CIPHER = (
    "the key has a cipher that OpenSSL 3 may lack, such as DES, RC2 or RC4. If the password is "
    "right, convert it: openssl pkey -provider legacy -provider default -in {file} -aes256 "
    "-out key.pem"
)


def to_pem(data: bytes, password: bytes | None) -> bytes:
    """Plain PEM stays as it is, so that it is the identity that it would be as a `cert=` path."""
    if blocks.first(data, "") and all(map(convert.is_intact, blocks.taken_from(data))):
        return convert.with_pkcs7_opened(data)
    data = convert.decoded(data)
    if convert.kind_of(data) == convert.KEYSTORE:
        raise Unreadable(_KEYSTORE)
    if convert.kind_of(data) == convert.PKCS12:
        return pkcs12.to_pem(data, password)
    return _from_json(data) if data.lstrip().startswith(b"{") else convert.to_pem(data)


def _from_json(data: bytes) -> bytes:
    """A secret store's reply. Its one key says which certificate is meant, so none is chosen."""
    try:
        text = json.dumps(json.loads(data, strict=False))  # That leaves one way to escape.
    except (ValueError, RecursionError):
        raise Unreadable("its JSON is damaged. Save the certificate and key as PEM") from None
    pem, rest = convert.loose_blocks(text.replace("\\r", " ").replace("\\n", " "))
    if "-----BEGIN" in rest:
        raise Unreadable("a PEM block in its JSON is damaged or truncated. Copy it again, whole")
    if pem.count("PRIVATE KEY-----\n") > 2:  # A key has a BEGIN and an END.
        raise Unreadable("its JSON holds several private keys. Pass just one, with its certificate")
    return convert.with_pkcs7_opened(pem.encode())


def chains(pem: bytes) -> Iterator[bytes]:
    """PEM with each certificate as the leaf in turn: the first, then those that issued nothing.

    Only one that OpenSSL would read can be the leaf. A badly spaced one is still sent after it,
    unless it is commented out.
    """
    if not (names := _names_in(pem)):
        raise Unreadable("it holds no PEM certificate. Pass both the certificate and its key")
    first, *others = names
    text = _COMMENTED_OUT.sub(lambda block: "\n" * block[0].count("\n"), pem.decode("latin-1"))
    loose, rest = convert.loose_blocks(text.replace("\\n", " "))
    if line := blocks.first_skipped_line(rest.encode("latin-1")):
        raise Unreadable(f"line {line} has a certificate that is not PEM. Convert or remove it")
    names.update(_names_in(loose.encode()))
    issuers = {issuer for issuer, _ in names.values()}
    others.sort(key=lambda certificate: names[certificate][1] in issuers)
    for leaf in (first, *others):
        yield b"".join(convert.pem_of(CERTIFICATE, each) for each in _from_leaf(leaf, names))


def _names_in(pem: bytes) -> dict[bytes, tuple[bytes, bytes]]:
    """Each certificate as DER, without any trust settings, and its issuer and subject."""
    names = {}
    for block in blocks.taken_from(pem):
        if block.label.endswith(CERTIFICATE):
            convert.require_whole(pem, block)
            try:
                certificate = next(der.elements(blocks.from_base64(block.body))).whole
                _, issuer, _, subject, _ = der.sequences(certificate)
            except (ValueError, StopIteration):
                raise Unreadable("a CERTIFICATE block is damaged, or holds other data") from None
            names[certificate] = issuer, subject
        if len(names) > _MAX_CERTIFICATES:
            raise Unreadable("it has far more certificates than a chain. Keep only the client's")
    return names


def _from_leaf(leaf: bytes, names: dict[bytes, tuple[bytes, bytes]]) -> list[bytes]:
    """Each certificate is followed by its issuer, as TLS 1.2 asks. Any others come last."""
    by_subject = {subject: certificate for certificate, (_, subject) in reversed(names.items())}
    chain: dict[bytes, None] = {}
    following: bytes | None = leaf
    while following is not None and following not in chain:
        chain[following] = None
        issuer, _ = names[following]
        following = by_subject.get(issuer)
    return list({**chain, **names})


def private_key(pem: bytes) -> blocks.Block:
    """The first one, as OpenSSL has it."""
    key = blocks.first(pem, "PRIVATE KEY") or blocks.first(pem, "PKCS#11 PROVIDER URI")
    if key is None:
        raise Unreadable("it holds no PEM private key. Pass both the certificate and its key")
    if key.label == "OPENSSH PRIVATE KEY":
        raise Unreadable("it is an OpenSSH key. Convert a copy: ssh-keygen -p -m PKCS8 -f COPY")
    convert.require_whole(pem, key)
    return key


def why_refused(key: blocks.Block, password: bytes | None) -> str:
    """OpenSSL gives the same error for each of these."""
    if not key.is_encrypted:
        return "the key is damaged, or of a kind that cannot be used here. Export it again, as PEM"
    if not password:
        return "the private key is encrypted. Give ClientCert its password="
    start = key.body[:60] + blocks.from_base64(key.body)[:140]
    if any(cipher in start for cipher in _COMMON_CIPHERS):
        return "the password is wrong, or the key is damaged"
    return _OLD_CIPHER
